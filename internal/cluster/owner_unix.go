//go:build unix

package cluster

import (
	"errors"
	"os"
	"os/user"
	"strconv"
	"syscall"
)

// An owner is the user that a server runs as.
type owner struct {
	credential *syscall.Credential // nil for the current user
}

func findOwner() (owner, error) {
	if os.Geteuid() != 0 {
		return owner{}, nil
	}
	for _, name := range []string{"postgres", "nobody"} {
		u, err := user.Lookup(name)
		if err != nil {
			continue
		}
		uid, uidErr := strconv.ParseInt(u.Uid, 10, 64)
		gid, gidErr := strconv.ParseInt(u.Gid, 10, 64)
		return owner{&syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}, errors.Join(uidErr, gidErr)
	}
	return owner{}, errors.New(`PostgreSQL will not run as root, and there is no user "postgres" or "nobody"`)
}

func (o owner) give(path string) error {
	if o.credential == nil {
		return nil
	}
	return os.Chown(path, int(o.credential.Uid), int(o.credential.Gid))
}

// attributes puts a child in its own process group, so that Ctrl-C reaches only
// its parent, which then shuts things down in order.
func (o owner) attributes() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Credential: o.credential, Setpgid: true}
	endWithParent(attr)
	return attr
}
