-- One row, with the last number that has ordered an operation of an outbox.
CREATE TABLE "@_sequence" (version INTEGER NOT NULL, value INTEGER NOT NULL);
INSERT INTO "@_sequence" VALUES (1, 0);
