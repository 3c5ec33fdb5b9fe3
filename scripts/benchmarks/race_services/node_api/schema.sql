create table shows (id serial primary key, seats int not null, updated_at timestamptz not null default now());
create table tickets (id serial primary key, show_id int references shows, holder text, barcode text not null);
create table fans (id serial primary key, email text not null, joined_ms bigint not null);
create table members (id serial primary key, email text not null unique, joined_ms bigint not null);
create table ratings (show_id int primary key references shows, stars int not null, votes int not null);
create table audit (id bigserial primary key, at timestamptz not null default now(), entry jsonb not null);
insert into shows (seats) values (5), (5), (5), (5), (5);
