CREATE TABLE orders (id serial PRIMARY KEY, shipped boolean NOT NULL DEFAULT false);
