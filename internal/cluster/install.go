package cluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// The major versions that Find looks for.
const (
	oldest = 13
	newest = 18
)

// An Install is one build of the PostgreSQL server and its tools.
type Install struct {
	// Dir holds postgres, initdb, pg_dump and the rest.
	Dir   string
	Major int
}

// Path returns the path of one of the install's programs.
func (in Install) Path(program string) string { return filepath.Join(in.Dir, program) }

// Find returns an install of the given major version, or for 0 the newest,
// that has all the given extensions.
func Find(ctx context.Context, major int, extensions ...string) (Install, error) {
	from, to, wanted := major, major, strconv.Itoa(major)
	if major == 0 {
		from, to, wanted = newest, oldest, fmt.Sprintf("%d to %d", oldest, newest)
	}
	for v := from; v >= to; v-- {
		for _, dir := range Directories(strconv.Itoa(v)) {
			if in := (Install{Dir: dir, Major: v}); MajorOf(ctx, filepath.Join(dir, "postgres")) == v && in.has(ctx, extensions) {
				return in, nil
			}
		}
	}
	if len(extensions) > 0 {
		wanted += " (with " + strings.Join(extensions, ", ") + ")"
	}
	return Install{}, fmt.Errorf("found no PostgreSQL %s server: install one, and put its bin directory on PATH or at $PGRATCHET_PG_DIR/VERSION/bin", wanted)
}

func (in Install) has(ctx context.Context, extensions []string) bool {
	for _, name := range extensions {
		share, _ := exec.CommandContext(ctx, in.Path("pg_config"), "--sharedir").Output()
		if _, err := os.Stat(filepath.Join(strings.TrimSpace(string(share)), "extension", name+".control")); err != nil {
			return false
		}
	}
	return true
}

// Directories lists where a version may be installed, the most deliberate place first.
func Directories(version string) []string {
	var dirs []string
	if root := os.Getenv("PGRATCHET_PG_DIR"); root != "" {
		dirs = append(dirs, filepath.Join(root, version, "bin"))
	}
	dirs = append(dirs, "/opt/pg/"+version+"/bin")
	if cache, err := os.UserCacheDir(); err == nil {
		dirs = append(dirs, filepath.Join(cache, "pgratchet", "pg", version, "bin"))
	}
	dirs = append(dirs,
		"/usr/lib/postgresql/"+version+"/bin",
		"/usr/pgsql-"+version+"/bin",
		"/opt/homebrew/opt/postgresql@"+version+"/bin",
		"/usr/local/opt/postgresql@"+version+"/bin",
	)
	if path, err := exec.LookPath("postgres"); err == nil {
		dirs = append(dirs, filepath.Dir(path))
	}
	return dirs
}

var versionLine = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// MajorOf returns the major version of one of PostgreSQL's programs, or 0 if it does not run.
func MajorOf(ctx context.Context, program string) int {
	out, _ := exec.CommandContext(ctx, program, "--version").Output()
	match := versionLine.FindSubmatch(out)
	if match == nil {
		return 0
	}
	major, _ := strconv.Atoi(string(match[1]))
	return major
}

// ForgetUserSettings removes pgratchet's flags and libpq's settings from the
// environment, so that work meant for throwaway clusters cannot reach the user's own.
func ForgetUserSettings() {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "PG") && name != "PGRATCHET_PG_DIR" && !strings.HasPrefix(name, "PGRATCHET_TEST_") {
			_ = os.Unsetenv(name) // it fails only for a name that is not valid
		}
	}
}
