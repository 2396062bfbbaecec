package pg_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
)

func TestURLForms(t *testing.T) {
	f := newFixture(t, threeRows)
	host, port, err := net.SplitHostPort(f.db.Server.Addr)
	f.must(err)
	_, rest, _ := strings.Cut(f.reader.URL, "://")
	for _, url := range []string{
		f.reader.URL + "&schema=public&pgbouncer=true&connection_limit=1&pool_timeout=5",
		f.reader.URL + "&keepalives=1&keepalives_idle=30&gssencmode=disable&channel_binding=prefer&target_session_attrs=read-write",
		f.reader.URL + "&options=-c%20DateStyle%3DGerman&client_encoding=LATIN1",
		"postgresql+psycopg2://" + rest,
		"\ufeff POSTGRESQL://" + rest + "\r\n",
		fmt.Sprintf("jdbc:postgresql://%s/%s?user=%s&password=%s&currentSchema=public", f.db.Server.Addr, f.db.Name, f.reader.Name, testserver.Password),
		fmt.Sprintf("host=%s port=%s dbname = %s user=%s password='%s' keepalives=1", host, port, f.db.Name, f.reader.Name, testserver.Password),
	} {
		f.connect(url)
		var user, name string
		err := f.pool.QueryRow(t.Context(), "SELECT current_user::text, current_setting('application_name')").Scan(&user, &name)
		if err != nil || user != f.reader.Name || name != "rowtide" {
			t.Errorf("%s: connected as %q of %q: %v", url, user, name, err)
		}
	}
}

func TestErrorsHoldNoPassword(t *testing.T) {
	f := newFixture(t, "")
	for _, url := range []string{
		"postgres://u:hush/7Qm2x@127.0.0.1/db", "postgres://u:hush%7Qm2x@127.0.0.1/db", "postgres://u:hush@127.0.0.1/db?sslmode=wrong",
		"host=127.0.0.1 password='hush", "mysql://u:hush@127.0.0.1/db", "postgres://u:12/hush@127.0.0.1/db", "postgres://u:12?hush@127.0.0.1/db",
	} {
		if _, err := pg.ParseURL(url); !fault.IsUsage(err) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v", url, err)
		}
	}
	proxy := testserver.NewProxy(t, f.db.Server.Addr)
	proxy.Cut()
	for url, c := range map[string]struct {
		want      string
		permanent bool
	}{
		strings.Replace(f.reader.URL, testserver.Password, "hush-wrong", 1): {"refused the login", true},
		f.db.Server.URL(f.reader.Name, "absent"):                            {"check the database", true},
		proxy.URL(f.reader.URL):                                             {"cannot reach", false},
	} {
		f.connect(url)
		err := pg.Explain(f.pool.Ping(t.Context()))
		if text := fmt.Sprint(err); !strings.Contains(text, c.want) || strings.Contains(text, "hush") || fault.IsPermanent(err) != c.permanent {
			t.Errorf("got %v, want %+v", err, c)
		}
	}
}

func TestIdentityAcrossRestartAndCrash(t *testing.T) {
	t.Parallel()
	server := testserver.NewPostgres(t, testserver.PostgresOptions{})
	db := server.NewDatabase(t)
	f := &fixture{T: t}
	f.connect(db.URL)
	first, err := pg.Identify(t.Context(), f.pool)
	f.must(err)
	f.must(server.Restart(t.Context()))
	f.pool.Reset()
	f.must(f.pool.Ping(t.Context()))
	server.Crash()
	f.must(server.Start(t.Context()))
	f.pool.Reset()
	if err := f.pool.Ping(t.Context()); err == nil || !strings.Contains(err.Error(), "crash") {
		t.Errorf("after a crash the pool says %v", err)
	}
	second, err := pg.Identify(t.Context(), db.Connect(t))
	if f.must(err); !first.SameDatabase(second) || first == second {
		t.Errorf("got %#v, then %#v", first, second)
	}
}
