CREATE TABLE "@_schema" (version INTEGER NOT NULL);
INSERT INTO "@_schema" VALUES (1);

CREATE TABLE "@" (
	key     BLOB NOT NULL PRIMARY KEY,
	version INTEGER NOT NULL,
	expires INTEGER NOT NULL, -- Unix nanoseconds; 0 until it is set, the maximum for never
	lease   INTEGER NOT NULL, -- Unix milliseconds; 0 for none
	data    BLOB NOT NULL
);

-- Numbers sort before blobs, so the pinned keys follow the latest expiries, and a
-- completion changes one page where two indexes would change two.
CREATE INDEX "#_order" ON "@" (CASE expires WHEN 0 THEN key ELSE expires END) WHERE expires <> 9223372036854775807;
