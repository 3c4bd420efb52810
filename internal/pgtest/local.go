package pgtest

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/pgratchet/pgratchet/internal/cluster"
)

// A local server runs from binaries installed on this machine.
type local struct{ *cluster.Cluster }

func newLocal(ctx context.Context, opts Options) (server, error) {
	install, err := cluster.Find(ctx, opts.Version, opts.Extensions...)
	if err != nil {
		return nil, err
	}
	c, err := cluster.New(install)
	return local{c}, err
}

func (l local) sibling() (server, error) {
	c, err := cluster.New(l.Install)
	return local{c}, err
}

// initdb copies a cached data directory, which is several times faster than the real thing.
func (l local) initdb(ctx context.Context) error {
	template, err := l.templatePath()
	if err != nil {
		return err
	}
	if _, err := os.Stat(template); err != nil {
		if err := l.Init(ctx); err != nil {
			return err
		}
		return saveTemplate(ctx, l.DataDir(), template)
	}
	if err := copyTree(ctx, template, l.DataDir()); err != nil {
		return err
	}
	return l.renewIdentifier(ctx)
}

// templatePath names the template after the server's binary, so an upgrade gets a new one.
func (l local) templatePath() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	binary, err := os.Stat(l.Install.Path("postgres"))
	if err != nil {
		return "", err
	}
	key := sha256.Sum256(fmt.Append(nil, l.Install.Dir, binary.ModTime().UnixNano(), os.Geteuid()))
	return filepath.Join(cache, "pgratchet", "templates", fmt.Sprintf("%d-%x", l.Install.Major, key[:6])), nil
}

// saveTemplate publishes a template whole, since several test processes may race to make it.
func saveTemplate(ctx context.Context, dataDir, template string) error {
	if err := os.MkdirAll(filepath.Dir(template), 0o750); err != nil {
		return err
	}
	draft := template + "." + rand.Text()
	defer os.RemoveAll(draft)
	if err := copyTree(ctx, dataDir, draft); err != nil {
		return err
	}
	if err := os.Rename(draft, template); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

func copyTree(ctx context.Context, from, to string) error {
	if out, err := exec.CommandContext(ctx, "cp", "-a", from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("copy %s: %w: %s", from, err, out)
	}
	return nil
}

// renewIdentifier keeps copies of one template from looking like one cluster.
// The system identifier is the first field of pg_control; pg_resetwal mends the
// file's checksum and starts WAL that carries the new value.
func (l local) renewIdentifier(ctx context.Context) error {
	control, err := os.OpenFile(filepath.Join(l.DataDir(), "global", "pg_control"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	// ASCII leaves the top bit clear in either byte order, as a real identifier has it.
	_, err = control.WriteString(rand.Text()[:8])
	if err := errors.Join(err, control.Close()); err != nil {
		return err
	}
	return l.Run(ctx, "pg_resetwal", "--force", l.DataDir())
}
