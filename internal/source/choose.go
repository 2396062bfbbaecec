package source

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
)

// Policy steers the choice of modes.
type Policy struct {
	// Install allows a mode that is not installed yet.
	Install bool
	// Atomic puts all tables in one mode that knows transactions.
	Atomic bool
	// Current is the mode that each table has had so far.
	Current map[capture.Name]string
	// Stay keeps a table in its Current mode for as long as that works.
	Stay bool
}

// Choice is the mode that a table gets.
type Choice struct {
	*Table
	// Mode is empty if the table has a Problem.
	Mode string
	// Verdicts are by mode, for the modes that the table may have or has had.
	Verdicts map[string]capture.Verdict
	// withdrawn are modes that would work, but not with atomic.
	withdrawn []string
}

// Reason says why the table has its mode and not a better one.
func (c Choice) Reason() string {
	var parts []string
	if reason := c.Verdicts[c.Mode].Reason; reason != "" {
		parts = append(parts, reason)
	}
	for _, mode := range c.Passed() {
		parts = append(parts, fmt.Sprintf("not %s: %s", mode, c.Verdicts[mode].Reason))
	}
	if len(parts) == 0 {
		return "the first of the configured modes"
	}
	return strings.Join(parts, "; ")
}

// Passed lists the configured modes that the table would rather have had.
func (c Choice) Passed() []string {
	if i := slices.Index(c.Settings.Modes, c.Mode); i >= 0 {
		return c.Settings.Modes[:i]
	}
	return c.Settings.Modes
}

// Upgrade names a better mode that only needs installing, if there is one.
func (c Choice) Upgrade() string {
	for _, mode := range c.Passed() {
		if c.Verdicts[mode].Readiness == capture.Installable {
			return mode
		}
	}
	return ""
}

// Choose probes the modes and gives each table the first that is allowed. A
// table that gets none has its Problem set. It changes nothing on the source.
func (m Modes) Choose(ctx context.Context, tables []*Table, policy Policy) ([]Choice, error) {
	choices := make([]Choice, len(tables))
	for i, t := range tables {
		choices[i] = Choice{Table: t, Verdicts: map[string]capture.Verdict{}}
	}
	for _, mode := range m {
		if err := probe(ctx, mode, choices, policy); err != nil {
			return nil, fmt.Errorf("probe %s mode: %w", mode.Traits().Name, pg.Explain(err))
		}
	}
	if policy.Atomic {
		m.narrowToOne(choices, policy)
	}
	for i := range choices {
		c := &choices[i]
		if c.Problem != nil {
			continue
		}
		if current := policy.Current[c.Name()]; policy.Stay && policy.allows(c, current) {
			c.Mode = current
		} else if i := slices.IndexFunc(c.Settings.Modes, func(mode string) bool { return policy.allows(c, mode) }); i >= 0 {
			c.Mode = c.Settings.Modes[i]
		} else {
			c.Problem = c.noMode()
		}
	}
	return choices, nil
}

func probe(ctx context.Context, mode capture.Source, choices []Choice, policy Policy) error {
	traits := mode.Traits()
	var asked []Choice
	var shapes []*capture.Table
	for _, c := range choices {
		if c.Problem == nil && (slices.Contains(c.Settings.Modes, traits.Name) || policy.Current[c.Name()] == traits.Name) {
			asked, shapes = append(asked, c), append(shapes, c.Table.Table)
		}
	}
	if len(asked) == 0 {
		return nil
	}
	verdicts, err := mode.Probe(ctx, shapes)
	if err != nil {
		return err
	}
	for i, c := range asked {
		if !traits.Logged && !c.Settings.Copy && len(shapes[i].Key) == 0 {
			verdicts[i] = capture.Verdict{Reason: "with copy: false and no key, new rows cannot be told from old", Fix: "set key, or remove copy: false"}
		}
		c.Verdicts[traits.Name] = verdicts[i]
	}
	return nil
}

func (p Policy) allows(c *Choice, mode string) bool {
	readiness := c.Verdicts[mode].Readiness
	return slices.Contains(c.Settings.Modes, mode) && !slices.Contains(c.withdrawn, mode) &&
		(readiness == capture.Ready || readiness == capture.Installable && p.Install)
}

// narrowToOne withdraws every mode but the logged one that takes most tables.
func (m Modes) narrowToOne(choices []Choice, policy Policy) {
	best, most := "", 0
	for _, mode := range m {
		name, score := mode.Traits().Name, 0
		for i := range choices {
			if c := &choices[i]; mode.Traits().Logged && policy.allows(c, name) {
				score++
				if policy.Stay && policy.Current[c.Name()] == name {
					score += len(choices)
				}
			}
		}
		if score > most {
			best, most = name, score
		}
	}
	for i := range choices {
		c := &choices[i]
		for _, mode := range c.Settings.Modes {
			if mode != best && policy.allows(c, mode) {
				// Readiness stays, since a table that leaves this mode is still drained through it.
				verdict := c.Verdicts[mode]
				verdict.Reason, verdict.Fix = "atomic needs all tables in logical mode, or all in trigger mode", "remove atomic: true, or exclude the table"
				c.Verdicts[mode] = verdict
				c.withdrawn = append(c.withdrawn, mode)
			}
		}
	}
}

func (c Choice) noMode() error {
	var parts []string
	for _, mode := range c.Settings.Modes {
		verdict := c.Verdicts[mode]
		if verdict.Readiness == capture.Installable && verdict.Fix == "" {
			verdict.Fix = "run rowtide migrate up, or add --install"
		}
		part := fmt.Sprintf("%s mode: %s", mode, verdict.Reason)
		if verdict.Fix != "" {
			part += " (fix: " + verdict.Fix + ")"
		}
		parts = append(parts, part)
	}
	return fault.Permanentf("table %s cannot be captured: %s", c.Name(), strings.Join(parts, "; "))
}
