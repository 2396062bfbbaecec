package config

import (
	"os"
	"regexp"
	"testing"
	"time"
)

func examples(t *testing.T, page string, count int) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + page)
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range regexp.MustCompile("(?s)```yaml\r?\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, m[1])
	}
	if len(blocks) != count {
		t.Fatalf("%s has %d examples, and %d are tested", page, len(blocks), count)
	}
	return blocks
}

func TestConfigurationPage(t *testing.T) {
	t.Setenv("MONGODB_URL", "mongodb://m")
	for _, name := range []string{"SHOP_URL", "EU_URL", "US_URL"} {
		t.Setenv(name, "postgres://p/shop")
	}
	blocks := examples(t, "configuration.md", 4)
	same(t, parse(t, blocks[0]), parse(t, minimal))
	same(t, parse(t, blocks[1]), parse(t, minimal))

	choosing := parse(t, blocks[2]).Sources[0]
	same(t, selected(t, choosing, relations), "public.events public.orders reports.totals sales.leads")
	selection, _ := choosing.Select(relations)
	same(t, selection.Tables[1].Settings.Modes, []string{"trigger", "poll"})
	same(t, selection.Tables[2].Settings.Poll, Poll{Every: 5 * time.Second, Overlap: time.Minute})

	shards := parse(t, blocks[3]).Sources
	same(t, shards[0].Logical, Logical{Slot: "eu_mongo", ArchiveSlot: "eu_archive", Publication: "shop"})
	for i, mode := range []string{"logical", "trigger"} {
		same(t, shards[i].Merge && shards[i].Database == "shop", true)
		same(t, shards[i].Defaults.Modes, []string{mode})
	}
}

func TestArchivePage(t *testing.T) {
	c := parse(t, examples(t, "archive.md", 1)[0]+"sources: [{name: shop, url: u}]")
	same(t, c.Archive, Archive{URL: "s3://bucket/prefix", Flush: time.Minute})
	same(t, c.RequireDestination(), nil)
}
