-- TPC-B's tables, made small, with stamps for polling. history has no key.
CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL DEFAULT 0, updated_at timestamptz NOT NULL DEFAULT now());
CREATE INDEX ON accounts (updated_at);
CREATE TABLE tellers (LIKE accounts INCLUDING ALL);
CREATE TABLE branches (LIKE accounts INCLUDING ALL);
CREATE TABLE history (account int, delta int);
-- holds gets the deletes and key changes that TPC-B lacks.
CREATE TABLE holds (LIKE accounts INCLUDING ALL);
-- A test raises beacon's one balance to learn that changes flow.
CREATE TABLE beacon (LIKE accounts INCLUDING ALL);

INSERT INTO accounts SELECT generate_series(1, 600);
INSERT INTO tellers SELECT generate_series(1, 10);
INSERT INTO branches SELECT generate_series(1, 2);
INSERT INTO holds SELECT generate_series(1, 600, 3);
INSERT INTO history SELECT generate_series(1, 600, 3), 0;
INSERT INTO beacon VALUES (1);
ANALYZE accounts, tellers, branches, history, holds, beacon;
