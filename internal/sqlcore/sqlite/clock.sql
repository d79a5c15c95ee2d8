-- One row, with the time that the store knows to have passed.
CREATE TABLE "@_clock" (version INTEGER NOT NULL, snapshot BLOB NOT NULL);
INSERT INTO "@_clock" VALUES (1, x'');
