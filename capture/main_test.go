package capture_test

import (
	"context"
	"log"
	"os"
	"testing"

	"github.com/rowtide/rowtide/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(withDatabase{m}) }

// withDatabase gives the example its DATABASE_URL.
type withDatabase struct{ *testing.M }

func (m withDatabase) Run() int {
	ctx := context.Background()
	server, err := testserver.StartPostgres(ctx, testserver.PostgresOptions{})
	must(err)
	defer server.Close()
	db, err := server.CreateDatabase(ctx, "shop", testserver.Replication)
	must(err)
	must(os.Setenv("DATABASE_URL", db.URL))
	return m.M.Run()
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}
