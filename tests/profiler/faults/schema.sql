create table owner (id int primary key, name text, visits int default 0);
create table item (id int primary key, owner_id int, code text, sold int default 0);
insert into owner select n, 'owner ' || n from generate_series(1, 100) n;
insert into item select n, 1 + n % 100, 'code-' || n from generate_series(1, 80000) n;
alter table item add foreign key (owner_id) references owner;
create index item_code on item (code);
analyze;
