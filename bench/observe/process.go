package observe

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/rowtide/rowtide/internal/testserver"
)

// Event is a line of rowtide's JSON log.
type Event struct {
	Time   time.Time `json:"time"`
	Msg    string    `json:"msg"`
	Source string    `json:"source"`
	Mode   string    `json:"mode"`
	Table  string    `json:"table"`
}

// Events returns the lines with the given message that a process has logged so far.
func Events(p *testserver.Process, msg string) (events []Event) {
	for line := range strings.Lines(p.Output()) {
		var e Event
		if json.Unmarshal([]byte(line), &e) == nil && e.Msg == msg {
			events = append(events, e)
		}
	}
	return events
}

// Finish waits for a process to succeed. It kills it if ctx ends first.
func Finish(ctx context.Context, name string, p *testserver.Process) error {
	defer p.Kill()
	status, err := p.Wait(ctx)
	if err == nil && status != 0 {
		return ended(name, p)
	}
	return err
}

// While runs work that needs a process to be running, and then stops the process, which must exit cleanly.
func While(ctx context.Context, name string, p *testserver.Process, work func(context.Context) error) error {
	defer p.Kill()
	alive, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		<-p.Done()
		cancel()
	}()
	err := work(alive)
	if !p.Running() {
		return ended(name, p)
	}
	if err != nil {
		return fmt.Errorf("%w; the log of %s ends:\n%s", err, name, tail(p))
	}
	if status, err := p.Stop(ctx); err != nil || status != 0 {
		return ended(name, p)
	}
	return nil
}

func ended(name string, p *testserver.Process) error {
	return fmt.Errorf("%s failed; its output ends:\n%s", name, tail(p))
}

func tail(p *testserver.Process) string {
	text := strings.TrimSpace(p.Output())
	return text[max(0, len(text)-2000):]
}
