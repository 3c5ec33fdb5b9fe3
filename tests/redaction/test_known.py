from urllib.parse import quote, quote_plus

import msgspec

from loadgen.redaction.redactor import Redactor


def lines(*bodies):
    return msgspec.json.Encoder().encode_lines([{"body": body} for body in bodies])


def test_each_secret_is_masked_before_and_after_the_searches_are_joined():
    redactor, known, long_run = Redactor(), [], lines(*["é, and an ending alone: 77c1d2e3"] * 3000)
    for batch in (["Zq9 x1=77c1d2e3", "ünï-4471-çödé", "b81f00aa", "c72e11bb", "d63d22cc"], ["e54c33"], ["f45b44ee"]):
        redactor.learn(batch)
        known += [spell(secret) for secret in batch for spell in (str, quote, quote_plus)]
        for _ in range(2):
            assert redactor.lines(lines(*(f"é {each} é" for each in known))) == lines(*["é [redacted] é"] * len(known))
            assert redactor.lines(long_run) == long_run
