package dump

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/internal/fault"
)

// CodeMissing refuses to copy a schema without a pg_dump that can read it.
const CodeMissing fault.Code = "pg_dump_missing"

// newestMajor bounds the search; it is years ahead of any release.
const newestMajor = 30

// Tools are a pg_dump and the pg_restore beside it.
type Tools struct {
	Dir   string
	Major int
}

// Find returns the oldest tools that can read the source. They are the least
// likely to write what the target does not know, and are no newer than the
// target if any such are installed.
func Find(ctx context.Context, sourceMajor, targetMajor int) (Tools, error) {
	return find(ctx, sourceMajor, targetMajor, places)
}

func find(ctx context.Context, sourceMajor, targetMajor int, places func(major string) []string) (Tools, error) {
	versions := map[string]int{}
	for major := sourceMajor; major <= newestMajor; major++ {
		for _, dir := range places(strconv.Itoa(major)) {
			if _, probed := versions[dir]; !probed {
				versions[dir] = version(ctx, dir)
			}
			if versions[dir] == major {
				return Tools{Dir: dir, Major: major}, nil
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return Tools{}, err
	}
	return Tools{}, fault.Refuse(CodeMissing, "copying the schema needs pg_dump and pg_restore of version %d or later, and none were found.", sourceMajor).
		WithFix("install postgresql-client-%[1]d (Debian, Ubuntu), postgresql%[1]d (RPM) or postgresql@%[1]d (Homebrew), "+
			"or put its bin directory in PATH", max(sourceMajor, targetMajor))
}

// places lists where the tools of a major version may be, the user's choices first.
func places(major string) []string {
	var dirs []string
	if root := os.Getenv("PGRATCHET_PG_DIR"); root != "" {
		if dir, err := filepath.Abs(filepath.Join(root, major, "bin")); err == nil {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		// Debian's wrapper picks a version anew on each run, by its environment.
		program, err := filepath.EvalSymlinks(filepath.Join(dir, "pg_dump"))
		if err == nil && filepath.IsAbs(dir) && filepath.Base(program) != "pg_wrapper" {
			dirs = append(dirs, dir)
		}
	}
	// After the servers' own places come those of packages that hold only the client.
	return append(append(dirs, cluster.Directories(major)...),
		"/usr/libexec/postgresql"+major, "/opt/homebrew/opt/libpq/bin", "/usr/local/opt/libpq/bin",
		"/Applications/Postgres.app/Contents/Versions/"+major+"/bin")
}

// version returns the major version of the tools in dir, or 0 if it has none that run.
func version(ctx context.Context, dir string) int {
	if _, err := exec.LookPath(filepath.Join(dir, "pg_restore")); err != nil {
		return 0
	}
	return cluster.MajorOf(ctx, filepath.Join(dir, "pg_dump"))
}
