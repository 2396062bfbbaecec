package shaping

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestAMaskFollowsItsTableOrStopsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, "poll")
	r.Exec(`CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'secret-1');
		CREATE TABLE parts (id int PRIMARY KEY, email text) PARTITION BY LIST (id);
		CREATE TABLE part PARTITION OF parts DEFAULT; INSERT INTO parts VALUES (1, 'secret-2')`)
	const others = "include: [\"*\"]\ntables:\n  users: {mask: {email: redact}}\n  parts: {omit: [email]}\n"
	r.SourceYAML = others
	r.Once()

	r.Exec(`ALTER TABLE users RENAME TO customers; ALTER TABLE customers RENAME email TO mail; ALTER TABLE parts DETACH PARTITION part`)
	for range 2 { // the second run no longer knows part as a partition
		r.Says(r.Expect(1, "run", "--once"), "public.customers was, or was part of, public.users", "public.part was, or was part of, public.parts")
	}
	holds(r, "customers", bson.M{}, 0)
	holds(r, "part", bson.M{}, 0)

	// That users has vanished excuses no other name.
	r.SourceYAML = others + "  custmers: {mask: {mail: redact}}"
	r.Says(r.Expect(2, "run", "--once"), "custmers")

	r.SourceYAML = others + "  customers: {mask: {mail: redact}}\n  part: {omit: [email]}"
	r.Once()
	holds(r, "customers", bson.M{"mail": bson.M{"$ne": "secret-1"}}, 1)
	holds(r, "part", bson.M{"email": bson.M{"$exists": false}}, 1)
}

func TestWithoutACopyReshapingLosesNoDocument(t *testing.T) {
	t.Parallel()
	r := newRig(t, "trigger")
	r.Exec(`CREATE TABLE keyed (id int PRIMARY KEY, code text NOT NULL); CREATE TABLE keyless (n int)`)
	r.SourceYAML = "copy: false"
	r.Once()
	r.Exec(`INSERT INTO keyed VALUES (1, 'a'); INSERT INTO keyless VALUES (1), (1)`)
	r.Once()
	r.Exec(`ALTER TABLE keyed DROP CONSTRAINT keyed_pkey, ADD PRIMARY KEY (code); ALTER TABLE keyless ADD c int DEFAULT 7`)
	r.Once()
	r.Equal("keyed", "keyless")
}

func TestAnIgnoredTruncateTakesNoRowThatWasJustUpdated(t *testing.T) {
	t.Parallel()
	r := newRig(t, "trigger")
	r.Exec(`CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1), (2)`)
	r.SourceYAML = "ignore: [truncate]"
	r.Once()
	r.Exec(`UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2; TRUNCATE t`)
	r.Once()
	holds(r, "t", bson.M{"_id": 1}, 1)
	holds(r, "t", bson.M{"_id": 2}, 0)
}
