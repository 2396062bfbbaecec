package migrations

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golang-migrate/migrate/v4/source"
)

// folder is what a directory of migrations holds.
type folder struct {
	// latest is the highest version, and width the digits that it is written with.
	latest uint64
	width  int
	// steps has the latest form of each of our steps, by ID.
	steps map[string]string
}

func readFolder(dir string) (*folder, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var found []*source.Migration
	for _, entry := range entries {
		if m, err := source.Parse(entry.Name()); err == nil && !entry.IsDir() { // golang-migrate skips the others too
			found = append(found, m)
		}
	}
	slices.SortFunc(found, func(a, b *source.Migration) int { return cmp.Compare(a.Version, b.Version) })

	f := &folder{width: 6, steps: map[string]string{}}
	for _, m := range found {
		f.latest, f.width = uint64(m.Version), strings.IndexByte(m.Raw, '_')
		if m.Direction != source.Up {
			continue
		}
		text, err := os.ReadFile(filepath.Join(dir, m.Raw))
		if err != nil {
			return nil, err
		}
		for _, section := range strings.Split("\n"+normalize(string(text)), "\n"+stepMarker)[1:] {
			id, sql, _ := strings.Cut(section, "\n")
			f.steps[strings.TrimSpace(id)] = normalize(sql)
		}
	}
	return f, nil
}

// nextVersion continues the numbering: with the present time if the latest version
// is a time, and else with the next number.
func (f *folder) nextVersion() string {
	latest, now := strconv.FormatUint(f.latest, 10), time.Now().UTC()
	f.latest++
	if layout := "20060102150405"; len(latest) == 12 || len(latest) == 14 {
		layout, tick := layout[:len(latest)], time.Second
		if len(layout) == 12 {
			tick = time.Minute
		}
		if then, err := time.Parse(layout, latest); err == nil && then.Year() >= 2000 {
			next := max(now.Format(layout), then.Add(tick).Format(layout))
			f.latest, _ = strconv.ParseUint(next, 10, 64) // all digits
			return next
		}
	}
	for _, unix := range []int64{now.Unix(), now.UnixMilli(), now.UnixNano()} {
		if latest[0] == '1' && len(latest) == len(strconv.FormatInt(unix, 10)) {
			f.latest = max(f.latest, uint64(unix))
		}
	}
	return fmt.Sprintf("%0*d", f.width, f.latest)
}
