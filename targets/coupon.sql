create table coupons (code text primary key, used boolean not null default false);
insert into coupons (code) select 'SAVE-' || n from generate_series(0, 999) n;
