package pg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Command returns a libpq program, such as pg_dump, aimed at this host alone.
// Nothing about the connection is in its arguments, which any user can read.
func (h Host) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	// A service or an address would override the host. Of two values, the later wins.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "PGSERVICE") || strings.HasPrefix(v, "PGHOSTADDR=")
	})
	for _, key := range []string{
		"host", "port", "user", "passfile", "channel_binding", "require_auth", "krbsrvname", "gssencmode",
		"sslmode", "sslrootcert", "sslcert", "sslkey", "sslcertmode", "sslsni", "sslnegotiation",
	} {
		if value, given := h.settings[key]; given {
			cmd.Env = append(cmd.Env, "PG"+strings.ToUpper(strings.ReplaceAll(key, "_", ""))+"="+value)
		}
	}
	cmd.Env = append(cmd.Env,
		"PGDATABASE="+h.config.Database,
		"PGPASSWORD="+h.config.Password,
		"PGAPPNAME="+ApplicationName(filepath.Base(program)),
		"PGCONNECT_TIMEOUT="+strconv.Itoa(int(h.config.ConnectTimeout.Seconds())),
		"PGTARGETSESSIONATTRS=any",
		"PGOPTIONS="+h.childOptions(),
	)
	if tls := h.config.TLSConfig; tls != nil && tls.RootCAs == nil && (!tls.InsecureSkipVerify || tls.VerifyPeerCertificate != nil) {
		cmd.Env = append(cmd.Env, "PGSSLROOTCERT="+systemRoots())
	}
	if passphrase := cmp.Or(h.settings["sslpassword"], os.Getenv("PGSSLPASSWORD")); passphrase != "" && cmd.Err == nil {
		cmd.Err = passKeyPassphrase(cmd, passphrase)
	}
	return cmd
}

var optionEscaper = strings.NewReplacer(`\`, `\\`, ` `, `\ `)

// childOptions returns the user's server settings, and after them those that
// decide how literals are written and that pg_dump does not pin itself.
func (h Host) childOptions() string {
	options := []string{h.config.RuntimeParams["options"]}
	for key, value := range h.config.RuntimeParams {
		if key != "options" && key != "application_name" {
			options = append(options, optionEscaper.Replace(key+"="+value))
		}
	}
	return strings.Join(append(options, "standard_conforming_strings=on", "lc_monetary=C"), " -c ")
}

// systemRoots names the authorities that pgx trusts by default and libpq does
// not. A file is preferred because only libpq 16 and later know "system".
func systemRoots() string {
	for _, path := range []string{
		os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem",
	} {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return "system"
}

// passKeyPassphrase hands over the one secret for which libpq has no variable,
// as a service file that is a pipe. Our end closes when cmd is collected.
func passKeyPassphrase(cmd *exec.Cmd, passphrase string) error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	cmd.ExtraFiles = []*os.File{r}
	cmd.Env = append(cmd.Env, "PGSERVICEFILE=/dev/fd/3", "PGSERVICE=pgratchet")
	_, err = fmt.Fprintf(w, "[pgratchet]\nsslpassword=%s\n", passphrase)
	return errors.Join(err, w.Close())
}
