package testserver

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A Tool is a conda-forge package of programs.
type Tool struct {
	pkg, version string
	with         []string // packages that share its prefix
	versionEnv   string
	programs     []string // all must be in one directory
	minMajor     int      // the oldest system build that will do; 0 takes any
	systemGlob   string   // where a distribution keeps it off PATH
}

// The tools that the project uses, with their pinned versions.
var (
	PostgresTool = Tool{
		pkg: "postgresql", version: "18", with: []string{"pgvector"}, versionEnv: "ROWTIDE_POSTGRES_VERSION",
		programs: []string{"postgres", "initdb", "pgbench", "pg_basebackup", "pg_dump", "psql"},
		minMajor: 14, systemGlob: "/usr/lib/postgresql/*/bin/postgres",
	}
	MongoTool = Tool{
		pkg: "mongodb", version: "8.0", versionEnv: "ROWTIDE_MONGODB_VERSION",
		programs: []string{"mongod", "mongos"}, minMajor: 7,
	}
	MongoImportTool = Tool{pkg: "mongo-tools", version: "100.13", programs: []string{"mongoimport"}}
	SeaweedTool     = Tool{pkg: "seaweedfs", version: "4.18", programs: []string{"weed"}}
	LintTool        = Tool{pkg: "golangci-lint", version: "2.12", programs: []string{"golangci-lint"}, minMajor: 2}
)

// Name is the package's name on conda-forge.
func (t Tool) Name() string { return t.pkg }

// Dir returns the directory that holds the tool's programs. It takes the first of: the version that the environment
// asks for, the pinned version if it is installed, a suitable one on the system, a new install of the pinned version.
func (t Tool) Dir(ctx context.Context) (string, error) {
	if os.Getenv(t.versionEnv) == "" {
		prefix, err := t.prefix()
		if err != nil {
			return "", err
		}
		if !t.installedIn(prefix) {
			if dir := t.systemDir(ctx); dir != "" {
				return dir, nil
			}
		}
	}
	return t.Install(ctx)
}

// Install is like Dir, but never settles for the system's build. Several processes may call it at once.
func (t Tool) Install(ctx context.Context) (string, error) {
	prefix, err := t.prefix()
	if err != nil {
		return "", err
	}
	bin := filepath.Join(prefix, "bin")
	if t.installedIn(prefix) {
		return bin, nil
	}
	specs := append([]string{t.pkg + "=" + t.wantedVersion()}, t.with...)
	installers := []string{"micromamba", "mamba", "conda"}
	found := slices.IndexFunc(installers, func(name string) bool {
		_, err := exec.LookPath(name)
		return err == nil
	})
	if found < 0 {
		return "", fmt.Errorf("%s %s is needed: put %s on PATH, or install micromamba, mamba or conda, "+
			"which is then used to fetch %s from conda-forge",
			t.pkg, t.wantedVersion(), strings.Join(t.programs, ", "), strings.Join(specs, " "))
	}

	lock, err := lockDir(ctx, filepath.Dir(prefix))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if t.installedIn(prefix) {
		return bin, nil
	}
	if err := os.WriteFile(prefix+unfinished, nil, 0o644); err != nil {
		return "", err
	}
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	fmt.Fprintf(os.Stderr, "Installing %s from conda-forge into %s\n", strings.Join(specs, " "), prefix)
	args := append([]string{"create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge"}, specs...)
	if _, err := output(exec.CommandContext(ctx, installers[found], args...)); err != nil {
		return "", fmt.Errorf("installing %s: %w", specs[0], err)
	}
	return bin, os.Remove(prefix + unfinished)
}

// unfinished is the suffix of a file that marks a prefix whose install is running or was interrupted.
const unfinished = ".unfinished"

func (t Tool) wantedVersion() string { return cmp.Or(os.Getenv(t.versionEnv), t.version) }

func (t Tool) prefix() (string, error) {
	dir := os.Getenv("ROWTIDE_TOOLS")
	switch {
	case dir != "":
	case os.Geteuid() == 0:
		// PostgreSQL then runs as another user, who cannot read root's home.
		dir = "/var/tmp/rowtide-tools"
	default:
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("set ROWTIDE_TOOLS to a directory for installed programs: %w", err)
		}
		dir = filepath.Join(cache, "rowtide-tools")
	}
	return filepath.Abs(filepath.Join(dir, t.pkg+"-"+t.wantedVersion()))
}

func (t Tool) installedIn(prefix string) bool {
	return t.completeIn(filepath.Join(prefix, "bin")) && !exists(prefix+unfinished)
}

func (t Tool) completeIn(dir string) bool {
	return !slices.ContainsFunc(t.programs, func(name string) bool { return !exists(filepath.Join(dir, name)) })
}

// systemDir prefers the build on PATH, then the distribution's newest. It returns "" if none is suitable.
func (t Tool) systemDir(ctx context.Context) string {
	candidates, _ := filepath.Glob(t.systemGlob)
	if path, err := exec.LookPath(t.programs[0]); err == nil {
		candidates = append(candidates, path)
	}
	for _, path := range slices.Backward(candidates) {
		path, err := filepath.EvalSymlinks(path)
		if err == nil && t.completeIn(filepath.Dir(path)) && (t.minMajor == 0 || majorVersion(ctx, path) >= t.minMajor) {
			return filepath.Dir(path)
		}
	}
	return ""
}

var firstNumber = regexp.MustCompile(`\d+`)

// majorVersion is 0 for a program that does not run.
func majorVersion(ctx context.Context, program string) int {
	out, _ := exec.CommandContext(ctx, program, "--version").Output()
	major, _ := strconv.Atoi(string(firstNumber.Find(out)))
	return major
}

// lockDir creates dir and locks it against other processes until the returned file is closed.
func lockDir(ctx context.Context, dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	err = retry(ctx, 30*time.Minute, func() error { return syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) })
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("waiting for another install in %s: %w", dir, err)
	}
	return f, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
