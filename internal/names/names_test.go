package names

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
)

// outcome is a result, or else the message of a usage error.
func outcome(t *testing.T, result any, err error) string {
	t.Helper()
	if err == nil {
		return fmt.Sprint(result)
	}
	if !fault.IsUsage(err) || errors.Is(err, ErrNoMatch) != strings.Contains(err.Error(), "matches nothing") {
		t.Errorf("wrong kind of error: %v", err)
	}
	return err.Error()
}

func TestMatch(t *testing.T) {
	have := []string{"id", "Email", "name", "NAME", `say "hi"`, " padded"}
	for want, result := range map[string]string{
		"id": "0", " ID ": "0", "email": "1", `"Email"`: "1", "name": "2", "NAME": "3",
		`say "hi"`: "4", `"say ""hi"""`: "4", " padded": "5", `" padded"`: "5",
		"Name":  `"Name" could be "name" or "NAME"; spell it exactly`,
		"emial": `"emial" matches nothing; did you mean "Email"?`,
		"total": `"total" matches nothing`,
	} {
		i, err := Match(want, have)
		if got := outcome(t, i, err); got != result {
			t.Errorf("Match(%q) = %s, want %s", want, got, result)
		}
	}
}

func TestPattern(t *testing.T) {
	var all []capture.Name
	for _, name := range []string{
		"public/orders", "public/order_lines", "public/User", "public/user", "public/a*", "public/ab",
		"public/v1.2", "sales/Leads", "My S/x y", "a.b/c", "a/b.c",
	} {
		schema, table, _ := strings.Cut(name, "/")
		all = append(all, capture.Name{Schema: schema, Table: table})
	}
	for text, want := range map[string]string{
		"orders":                "[public.orders]",
		` "public" . "orders" `: "[public.orders]",
		"PUBLIC.Orders":         "[public.orders]",
		"order*":                "[public.orders public.order_lines]",
		"a?":                    "[public.a* public.ab]",
		`"a*"`:                  "[public.a*]",
		"User":                  "[public.User]",
		"U*":                    "[public.User]",
		"*.leads":               "[sales.Leads]",
		"sales.*":               "[sales.Leads]",
		"v1.2":                  "[public.v1.2]",
		"My S.x y":              "[My S.x y]",
		`"a.b".c`:               "[a.b.c]",
		"USER":                  `"USER" could be public.User or public.user; spell it as one of these`,
		"a.b.c":                 `"a.b.c" could be "a.b".c or a."b.c"; spell it as one of these`,
		"leads":                 `"leads" matches nothing; did you mean sales.Leads?`,
		"ordres":                `"ordres" matches nothing; did you mean "public.orders"?`,
		"v1.*":                  `"v1.*" matches nothing`,
		"[o]rder*":              `"[o]rder*" matches nothing; did you mean "public.orders"?`,
	} {
		p, err := ParsePattern(text)
		if err != nil {
			t.Fatal(err)
		}
		found, err := p.Select(all)
		if got := outcome(t, found, err); got != want {
			t.Errorf("%s selects %s, want %s", text, got, want)
		}
	}
}

func TestMalformedPatterns(t *testing.T) {
	for _, text := range []string{"", ".", "public.", ".orders", "a..b", `"open`, `""`, `"a"b`, strings.Repeat("x", 513)} {
		if _, err := ParsePattern(text); !fault.IsUsage(err) {
			t.Errorf("ParsePattern(%q): %v", text, err)
		}
	}
}

func TestQuoteNamesOneTable(t *testing.T) {
	part := rapid.StringOfN(rapid.RuneFrom([]rune("aA.\"*? \\\né")), 1, 4, -1)
	name := rapid.Custom(func(t *rapid.T) capture.Name {
		return capture.Name{Schema: part.Draw(t, "schema"), Table: part.Draw(t, "table")}
	})
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		all := rapid.SliceOfNDistinct(name, 1, 20, rapid.ID).Draw(t, "tables")
		p, err := ParsePattern(Quote(all[0]))
		if err != nil {
			t.Fatal(err)
		}
		if found, err := p.Select(all); !p.Literal() || len(found) != 1 || found[0] != all[0] {
			t.Fatalf("%s selects %q, %v", p, found, err)
		}
	})
}

func TestSelector(t *testing.T) {
	for text, want := range map[string]string{
		"shop":                   "shop <nil>",
		" shop : public.orders ": "shop public.orders",
		`"my shop":"a:b"`:        `my shop "a:b"`,
		":orders":                `selector ":orders" names no source: write SOURCE or SOURCE:SCHEMA.TABLE`,
		"postgres://u:hush@h/d":  "a selector is SOURCE or SOURCE:SCHEMA.TABLE, not a URL; give URLs with --source and --target",
	} {
		s, err := ParseSelector(text)
		if got := outcome(t, fmt.Sprintf("%s %v", s.Source, s.Table), err); got != want {
			t.Errorf("%s is %s, want %s", text, got, want)
		}
	}
	if _, err := ParseSelector("shop:"); !fault.IsUsage(err) {
		t.Errorf("an empty table: %v", err)
	}
}
