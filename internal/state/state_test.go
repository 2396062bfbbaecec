package state

import (
	"strings"
	"testing"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
)

// version1 is a checkpoint as format 1 stores it. Every later release must read all of it.
var version1 = apply.Marks{
	"source":         []byte(`{"version":1,"identity":{"system":"7","database":5,"timeline":"00000001","life":"x"},"atomic":"on"}`),
	"trouble":        []byte(`"why"`),
	"stream:logical": []byte(`{"position":"AQI=","as_of":"2026-01-02T03:04:05Z","late":[{"schema":"s","table":"t"}],"behind":9,"changes":3}`),
	`table:"s"."t"`: []byte(`{"schema":"s","table":"t","mode":"logical","reason":"r",` +
		`"shape":{"oid":9,"columns":[{"number":1,"name":"id","type":"23","hidden":true}],"key":[1],"leaves":[{"oid":10,"attached":4}],` +
		`"enums":[{"oid":11,"count":2,"labels":"l"}],"storage":"a","definition":"b","settings":"c"},` +
		`"task":{"work":"copy","began":"2026-01-02T03:04:05Z","place":{"after":["7"],"source_done":true,"ref":"AQ=="},` +
		`"found":{"rows":1,"missing":2,"extra":3,"different":4,"changing":5}},"due":{"work":"repair","why":"w"},` +
		`"joining":true,"stragglers":["3/4"],"seen":"5:6:","swept":"2026-01-02T03:04:05Z","scheduled":"2026-01-02T03:04:05Z","gaps":2}`),
}

func TestFormat1IsReadWhole(t *testing.T) {
	s, err := Parse(version1)
	if err != nil {
		t.Fatal(err)
	}
	written := Edit{}
	written.Source(s.Source)
	written.Trouble(s.Trouble)
	written.Stream("logical", s.Streams["logical"])
	written.Table(s.Tables[capture.Name{Schema: "s", Table: "t"}])
	for name, want := range version1 {
		if string(written[name]) != string(want) {
			t.Errorf("%s came back as\n%s, want\n%s", name, written[name], want)
		}
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	if _, err := Parse(apply.Marks{"source": []byte(`{"version":2}`)}); err == nil || !strings.Contains(err.Error(), "newer rowtide") {
		t.Errorf("got %v", err)
	}
}
