create table things (
    c_int bigint, c_numeric numeric(40, 2), c_float4 real, c_float8 double precision, c_uuid uuid, c_bool boolean,
    c_char char(8), c_date date, c_time time, c_timestamp timestamp, c_timestamptz timestamptz,
    c_json json, c_jsonb jsonb, c_text text
);
create table sums as select 0::double precision as tenths, 0::real as small, 'hunter2-hunter2' as password;
