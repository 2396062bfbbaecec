package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowtide/rowtide/internal/fault"
)

// FromFlags returns the configuration of one source, named after its database.
// Only sourceURL is required.
func FromFlags(sourceURL, targetURL, mode string, include []string) (*Config, error) {
	c, s := defaultConfig(), defaultSource()
	if s.URL = strings.TrimSpace(sourceURL); s.URL == "" {
		return nil, fault.Usagef("--source is required: a PostgreSQL URL such as postgres://user@host/database")
	}
	var err error
	if s.Name, err = nameAfterDatabase(s.URL); err != nil {
		return nil, err
	}
	if s.Database = s.Name; strings.EqualFold(s.Name, c.Target.StateDatabase) || slices.Contains(reservedDatabases, strings.ToLower(s.Name)) {
		s.Database += "_data"
	}
	if c.Target.URL, err = parseTargetURL(strings.TrimSpace(targetURL)); err != nil {
		return nil, fault.Usagef("--target %w", err)
	}
	if strings.TrimSpace(mode) != "" {
		if s.Defaults.Modes, err = parseModes(splitWords(mode)); err != nil {
			return nil, fault.Usagef("--mode: %w", err)
		}
	}
	if len(include) > 0 {
		s.include = nil
	}
	for _, text := range include {
		pattern, err := parsePattern(text)
		if err != nil {
			return nil, fault.Usagef("--include: %w", err)
		}
		s.include = append(s.include, pattern)
	}
	if err := c.add(s); err != nil {
		return nil, fault.Usagef("--source: %w", err)
	}
	return c, nil
}

// ormScheme matches the schemes of JDBC and SQLAlchemy as well as libpq's.
var ormScheme = regexp.MustCompile(`(?i)^(jdbc:)?postgres(ql)?(\+\w+)?://`)

func nameAfterDatabase(sourceURL string) (string, error) {
	parsed, err := pgconn.ParseConfig(ormScheme.ReplaceAllString(sourceURL, "postgres://"))
	// The library's message quotes the URL, and cannot find the password in a
	// malformed one. An @ in the database's name is the rest of such a password.
	if err != nil || strings.Contains(parsed.Database, "@") {
		return "", fault.Usagef("--source is not a usable PostgreSQL URL: write postgres://user:password@host:5432/database, " +
			"percent-encode any of @ / ? # %% in the password, and check its options and the files that they name")
	}
	name := notInDatabase.ReplaceAllString(cmp.Or(parsed.Database, parsed.User, "postgres"), "_")
	return strings.ToValidUTF8(name[:min(len(name), maxName)], ""), nil
}
