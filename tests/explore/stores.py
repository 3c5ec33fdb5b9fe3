from loadgen.commands.explore.conflicts import Catalogues
from loadgen.stores.postgres.catalogue import TableCatalogue
from loadgen.stores.redis.keys import KeyCatalogue


def catalogues(tables=(), definitions=None):
    return Catalogues({"postgres": TableCatalogue(tables, definitions), "redis": KeyCatalogue()})
