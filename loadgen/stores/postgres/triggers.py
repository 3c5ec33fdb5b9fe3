"""The SQL that makes a database log each row that is added to a table or removed from it."""

from loadgen.stores.access import StoredTable
from loadgen.stores.postgres.tables import SCHEMA

# A row's text must be the same whichever session writes it.
SPELLING = {
    "extra_float_digits": "3",
    "datestyle": "ISO",
    "intervalstyle": "postgres",
    "timezone": "UTC",
    "bytea_output": "hex",
}
# An entry has this for its mark until the next mark is made. A sequence of ours would change the service's lastval().
UNMARKED = 2**62
# The sequence is only a flag, which every transaction sees at once, whatever its isolation level.
DELAYING = f"{SCHEMA}.delaying"
MOVING = f"{SCHEMA}.moving"
_DELAY_S = 0.005

INSTALL = f"""
    create schema {SCHEMA};
    create unlogged table {SCHEMA}.log (
        mark bigint default {UNMARKED}, relation oid, copies integer, content text,
        writer bigint default txid_current(), at timestamptz default clock_timestamp());
    create index on {SCHEMA}.log (mark);
    create unlogged table {SCHEMA}.truncations (
        relation oid, is_settled boolean default false, seen txid_snapshot default txid_current_snapshot(),
        writer bigint default txid_current(), at timestamptz default clock_timestamp());
    create sequence {DELAYING};
    create function {SCHEMA}.note() returns trigger language plpgsql security definer set search_path from current
    {" ".join(f"set {name} = '{value}'" for name, value in SPELLING.items())} as $$
    begin
        if tg_op = 'TRUNCATE' then
            execute format('insert into {SCHEMA}.log (relation, copies, content) select %s, -1, %s from only %s whole',
                tg_relid, tg_argv[0], tg_relid::regclass);
            insert into {SCHEMA}.truncations (relation) values (tg_relid);
        end if;
        if tg_op in ('UPDATE', 'DELETE') then
            insert into {SCHEMA}.log (relation, copies, content) values (tg_relid, -1, old::text);
        end if;
        if tg_op in ('UPDATE', 'INSERT') then
            insert into {SCHEMA}.log (relation, copies, content) values (tg_relid, 1, new::text);
        end if;
        if pg_sequence_last_value('{DELAYING}') is not null
            and current_setting('{SCHEMA}.delayed', true) is distinct from 'on' then
            perform set_config('{SCHEMA}.delayed', 'on', true), pg_sleep({_DELAY_S});
        end if;
        return null;
    end $$;
    -- A framework may commit only after it has answered, and a mark should have that transaction.
    create function {SCHEMA}.wait_for_writers() returns void language plpgsql set lock_timeout = '250ms' as $$
    begin
        lock table {SCHEMA}.log in share mode;
    exception when lock_not_available then
    end $$
"""
# TRUNCATE also removes the rows that its snapshot does not show, and its trigger could not log those. They are the
# sum of what unseen transactions logged since the table was last truncated.
SETTLE_TRUNCATIONS = f"""
    settled as (update {SCHEMA}.truncations set is_settled = true where not is_settled),
    unseen as (
        insert into {SCHEMA}.log (relation, copies, content, at)
        select cut.relation, -missed.copies, missed.content, cut.at
        from (select *, lag(at, 1, '-infinity') over (partition by relation order by at) as previous
              from {SCHEMA}.truncations) cut,
        lateral (
            select content, sum(copies) as copies from {SCHEMA}.log
            where relation = cut.relation and at > cut.previous and at < cut.at
            and writer <> cut.writer and not txid_visible_in_snapshot(writer, cut.seen) group by content) missed
        where not cut.is_settled)
"""


def row_text(table: StoredTable) -> str:
    """Gives the SQL for the text of the row `whole`, as a trigger has it. There a virtual column is null."""
    values = ("null" if column.virtual else f"whole.{column.quoted}" for column in table.columns)
    return f"row({', '.join(values)})::text"


def insert_rows(table: StoredTable, rows: str) -> str:
    """Gives the SQL that inserts rows as they are. `rows` is the SQL for an array of their texts."""
    names = ", ".join(column.quoted for column in table.columns if not column.computed)
    source = f"select {names} from unnest({rows}::{table.quoted}[])"
    return f"insert into {table.quoted} ({names}) overriding system value {source}"


def watch(table: StoredTable) -> str:
    """Gives the SQL that adds the triggers. They do not log a row that we only move within its table."""
    return f"""
        create trigger {SCHEMA}_rows after insert or update or delete on {table.quoted} for each row
            when (current_setting('{MOVING}', true) is distinct from 'on' or pg_trigger_depth() > 0)
            execute function {SCHEMA}.note();
        create trigger {SCHEMA}_all before truncate on {table.quoted}
            execute function {SCHEMA}.note(${SCHEMA}${row_text(table)}${SCHEMA}$);
        alter table {table.quoted} enable always trigger {SCHEMA}_rows, enable always trigger {SCHEMA}_all
    """
