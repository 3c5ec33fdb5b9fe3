"""Ready-made checks, for `scenario.check(...)`, and what it takes to write one of your own."""

from loadgen.checks.answer import Answer as Answer
from loadgen.checks.at_most_ok import AtMostOk as AtMostOk
from loadgen.checks.base import Check as Check
from loadgen.checks.cache_matches import CacheMatchesDatabase as CacheMatchesDatabase
from loadgen.checks.cancellation import CancellationIsolated as CancellationIsolated
from loadgen.checks.conserved import Conserved as Conserved
from loadgen.checks.counter import Counter as Counter
from loadgen.checks.exactly_once import ExactlyOnce as ExactlyOnce
from loadgen.checks.failure_not_cached import FailureNotCached as FailureNotCached
from loadgen.checks.freshness import Linearizable as Linearizable
from loadgen.checks.freshness import NoStaleRead as NoStaleRead
from loadgen.checks.idempotent import Idempotent as Idempotent
from loadgen.checks.rate_limit import RateLimit as RateLimit
from loadgen.checks.reading import Reading as Reading
from loadgen.checks.reading import Unreadable as Unreadable
from loadgen.checks.single_flight import SingleFlight as SingleFlight
from loadgen.checks.source import Source as Source
from loadgen.checks.within_limit import WithinLimit as WithinLimit
from loadgen.results.judgement import Judgement as Judgement
from loadgen.results.judgement import failed as failed
from loadgen.results.judgement import inconclusive as inconclusive
from loadgen.results.judgement import passed as passed
from loadgen.results.judgement import untested as untested
