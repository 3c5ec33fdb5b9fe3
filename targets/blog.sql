create table authors (id int primary key, name text not null);
create table posts (id int primary key, author_id int not null references authors, title text not null);
create table comments (id int primary key, post_id int not null, email text not null, body text not null);

insert into authors select n, 'Author ' || n from generate_series(1, 100) n;
insert into posts select n, 1 + n % 100, 'Post ' || n from generate_series(1, 1000) n;
insert into comments select n, 1 + n % 1000, 'reader' || n % 20000 || '@example.com', 'Nice' from generate_series(1, 60000) n;
create index on comments (email);
analyze;
