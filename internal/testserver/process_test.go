package testserver_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rowtide/rowtide/internal/testserver"
)

func awaitOutput(t *testing.T, p *testserver.Process, text string) {
	t.Helper()
	testserver.Eventually(t, "it prints "+text, func() error {
		if !strings.Contains(p.Output(), text) {
			return fmt.Errorf("output is %q", p.Output())
		}
		return nil
	})
}

func TestProcess(t *testing.T) {
	t.Parallel()
	ballast := bytes.Repeat([]byte{1}, 100<<20) // must not count as the child's memory
	p := testserver.NewProcess(t, exec.Command("sh", "-c", `trap 'echo bye; exit 3' TERM; echo ready >&2; while :; do sleep 0.05; done`))
	runtime.KeepAlive(ballast)
	awaitOutput(t, p, "ready")

	p.Pause()
	testserver.Eventually(t, "it is paused", func() error {
		state, err := exec.Command("ps", "-o", "state=", "-p", fmt.Sprint(p.PID())).Output()
		if !bytes.HasPrefix(state, []byte("T")) {
			return fmt.Errorf("state %q: %w", state, err)
		}
		return nil
	})
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := p.Wait(ctx)
	expectError(t, err, "still running")
	p.Resume()

	code, err := p.Stop(t.Context())
	must(t, err)
	expect(t, "exit code", code, 3)
	expect(t, "stdout", p.Stdout(), "bye\n")
	if usage := p.Usage(); usage.CPU <= 0 || usage.PeakRSS <= 0 || usage.PeakRSS > 50<<20 {
		t.Errorf("a shell used %+v", usage)
	}
}

func TestServersEndWithTheirParent(t *testing.T) {
	const asParent = "TESTSERVER_AS_PARENT"
	if os.Getenv(asParent) != "" {
		fmt.Println(testserver.ReplicaPostgres(t).Addr, testserver.StandaloneMongo(t).Addr, "ready")
		time.Sleep(time.Hour)
	}
	t.Parallel()
	// Not t.TempDir: the user that PostgreSQL runs as cannot enter that.
	dir, err := os.MkdirTemp("", "rowtide-parent-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chmod(dir, 0o755))
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), asParent+"=1", "TMPDIR="+dir)
	parent := testserver.NewProcess(t, cmd)
	awaitOutput(t, parent, "ready")

	parent.Signal(syscall.SIGKILL)
	testserver.Eventually(t, "servers and data are gone", func() error {
		for _, addr := range strings.Fields(parent.Stdout())[:2] {
			if conn, err := net.Dial("tcp", addr); err == nil {
				conn.Close()
				return fmt.Errorf("%s still listens", addr)
			}
		}
		return os.Remove(dir) // only if it is empty
	})
}
