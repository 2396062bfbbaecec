package archive

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/internal/testserver"
)

// victimOptions makes the test binary a writer that runs until it is killed.
const victimOptions = "ROWTIDE_TEST_ARCHIVE_VICTIM"

func TestKilledProcess(t *testing.T) {
	if encoded := os.Getenv(victimOptions); encoded != "" {
		var s site
		s.Source = "shop"
		must(t, json.Unmarshal([]byte(encoded), &s.options))
		finish(t, s.sink(t), math.MaxInt)
		return
	}
	everywhere(t, func(t *testing.T, s site) {
		options := s.options
		options.Lease = minLease
		encoded, err := json.Marshal(options)
		must(t, err)
		observer, at := s.sink(t), 0
		for range 3 {
			cmd := exec.Command(os.Args[0], "-test.run=^TestKilledProcess$")
			cmd.Env = append(os.Environ(), victimOptions+"="+string(encoded))
			victim, goal := testserver.NewProcess(t, cmd), at+3
			testserver.Eventually(t, "the victim commits", func() error {
				loaded, err := observer.Load(t.Context())
				must(t, err)
				if at = position(loaded); at < goal {
					return fmt.Errorf("it is at %d", at)
				}
				return nil
			})
			victim.Kill()
		}
		w, _ := acquire(t, observer)
		var want []string
		for n := range position(w.Checkpoint()) {
			want = append(want, strconv.Itoa(n+1))
		}
		slices.Sort(want)
		s.wantValues(t, events, strings.Join(want, " "))
		s.wantValues(t, visits, strings.Join(want, " "))
	})
}
