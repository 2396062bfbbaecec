package testserver_test

import (
	"os"
	"testing"

	"github.com/rowtide/rowtide/internal/testserver"
)

func TestMissingToolIsNamed(t *testing.T) {
	t.Setenv("ROWTIDE_TOOLS", t.TempDir())
	t.Setenv("ROWTIDE_MONGODB_VERSION", "7.0")
	t.Setenv("PATH", t.TempDir())
	_, err := testserver.MongoTool.Dir(t.Context())
	expectError(t, err, "mongodb=7.0 from conda-forge")
}

func TestPostgresVersion(t *testing.T) {
	t.Parallel()
	db := testserver.ReplicaPostgres(t).NewDatabase(t)
	major := testserver.Scalar[string](t, db, `SELECT (current_setting('server_version_num')::int / 10000)::text`)
	switch asked := os.Getenv("ROWTIDE_POSTGRES_VERSION"); {
	case asked != "":
		expect(t, "version", major, asked)
	case os.Getenv("CI") != "":
		expect(t, "version", major, "18")
	default:
		t.Skipf("any supported version will do; this is %s", major)
	}
}
