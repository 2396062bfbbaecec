package archive

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/testserver"
)

func TestWrongOptions(t *testing.T) {
	t.Parallel()
	for _, options := range []Options{
		{}, {URL: "/some/folder"}, {URL: "gs://bucket"}, {URL: "s3:///prefix"}, {URL: "s3://bucket/a/../b"}, {URL: "file://relative"},
		{URL: "s3://key:" + testserver.Password + "@bucket/x"}, {URL: "s3://bucket", Endpoint: "localhost:9000"},
		{URL: "file:///a", Endpoint: "http://127.0.0.1"}, {URL: "file:///a", Lease: time.Second},
	} {
		if _, err := Open(t.Context(), options); !fault.IsUsage(err) || strings.Contains(err.Error(), testserver.Password) {
			t.Errorf("%+v gives %v", options, err)
		}
	}
}

func (s site) wantRefusal(t *testing.T, words string) {
	t.Helper()
	wantPermanent(t, s.sink(t).Check(t.Context(), nil), words)
	_, err := s.sink(t).Acquire(t.Context())
	wantPermanent(t, err, words)
}

func TestCheckpointThatIsNotOurs(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		acquire(t, s.sink(t))
		s.options.Deployment = "staging"
		s.wantRefusal(t, `of deployment "default"`)
		for source, c := range map[string]struct{ content, words string }{
			"newer":   {`{"version":2,"tables":"changed"}` + "\n", "upgrade rowtide"},
			"damaged": {`{"version":1,`, "is damaged"},
		} {
			s.Source = source
			storage := s.sink(t).storage
			_, err := storage.put(t.Context(), source+"/_rowtide/checkpoint", []byte(c.content), absent)
			must(t, err)
			s.wantRefusal(t, c.words)
		}
	})
}

func TestForeignObjectIsNotOverwritten(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		sink := s.sink(t)
		sink.now = func() time.Time { return time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC) }
		w, _ := acquire(t, sink, events, visits)
		const name = "shop/public.events/date=2026-01-02/00000000000000000001.jsonl.gz"
		_, err := sink.storage.put(t.Context(), name, []byte("foreign"), absent)
		must(t, err)
		_, err = w.Write(t.Context(), step(1))
		wantPermanent(t, err, "move it away")
		must(t, w.Close(t.Context()))
		s.remove(t, name)
		finish(t, s.sink(t), 2)
		s.wantValues(t, events, "1 2")
	})
}

func TestWrongPlaceOrCredentials(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	s := inFolder(t)
	s.options.URL = "file://" + file
	s.wantRefusal(t, "must name a folder")

	s = inBucket(t)
	missing := s
	missing.options.URL = "s3://no-such-bucket"
	missing.wantRefusal(t, `create the bucket "no-such-bucket"`)
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
	s.wantRefusal(t, "the credentials are wrong")
	t.Setenv("AWS_ACCESS_KEY_ID", "unknown")
	s.wantRefusal(t, "the credentials are wrong")
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	s.wantRefusal(t, "no AWS credentials")
}

func TestStoreThatIgnoresConditions(t *testing.T) {
	t.Parallel()
	s := inBucket(t)
	direct, err := url.Parse(s.options.Endpoint)
	must(t, err)
	forward := httputil.NewSingleHostReverseProxy(direct)
	careless := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPut {
			forward.ServeHTTP(w, r)
		}
	}))
	defer careless.Close()
	s.options.Endpoint = careless.URL
	_, err = s.sink(t).Acquire(t.Context())
	wantPermanent(t, err, "If-Match")
}
