package pg

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/jackc/pgservicefile"
)

var errMalformed = errors.New("expected postgres://user:password@host:port/database, with special characters percent-encoded, or key=value pairs")

// settings are libpq options by keyword. pgx turns the TLS options into a
// tls.Config and forgets them, but a libpq child needs them as they were given.
type settings map[string]string

var (
	urlParts    = regexp.MustCompile(`(?s)^postgres(?:ql)?://(?:[^:@/]*(?::([^@/]*))?@)?([^?]*)\??(.*)$`)
	keywordPair = regexp.MustCompile(`(?s)([^=\s]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)*))`)
	keyword     = regexp.MustCompile(`^[\w.]+$`)
	escapedChar = regexp.MustCompile(`(?s)\\(.)`)
)

// readSettings returns the options of a string that pgx has accepted, over
// those of its service. A URL's user, hosts and database are left to pgx.
func readSettings(conninfo string) (settings, error) {
	s := settings{}
	if parts := urlParts.FindStringSubmatch(conninfo); parts != nil {
		if err := s.readURL(parts[1], parts[2], parts[3]); err != nil {
			return nil, err
		}
	} else {
		for _, pair := range keywordPair.FindAllStringSubmatch(conninfo, -1) {
			if !keyword.MatchString(pair[1]) {
				return nil, errMalformed // a URL of another scheme, which pgx takes for one long key
			}
			s[pair[1]] = escapedChar.ReplaceAllString(pair[2]+pair[3], "$1")
		}
	}
	if err := s.readService(); err != nil {
		return nil, err
	}
	delete(s, "database") // pgx's other spelling of dbname
	return s, nil
}

func (s settings) readURL(password, location, query string) error {
	if strings.Contains(location, "@") {
		return errMalformed // the tail of a password, which would show as a host or a database
	}
	pairs := strings.Split(query, "&")
	if password != "" {
		pairs = append([]string{"password=" + password}, pairs...)
	}
	for _, pair := range pairs {
		rawKey, rawValue, _ := strings.Cut(pair, "=")
		key, keyErr := url.PathUnescape(rawKey)
		value, valueErr := url.PathUnescape(rawValue)
		switch {
		case keyErr != nil || valueErr != nil:
			return errMalformed
		case key == "ssl" && value == "true":
			s["sslmode"] = "require"
		case key != "":
			s[key] = value
		}
	}
	return nil
}

func (s settings) readService() error {
	name := cmp.Or(s["service"], os.Getenv("PGSERVICE"))
	if name == "" {
		return nil
	}
	home, _ := os.UserHomeDir() // without one, pgx has found the file by another way
	path := cmp.Or(s["servicefile"], os.Getenv("PGSERVICEFILE"), filepath.Join(home, ".pg_service.conf"))
	file, err := pgservicefile.ReadServicefile(path)
	if err != nil {
		return fmt.Errorf("cannot read the service file %s", path)
	}
	service, err := file.GetService(name)
	if err != nil {
		return fmt.Errorf("%s has no service %q", path, name)
	}
	for key, value := range service.Settings {
		if _, given := s[key]; !given {
			s[key] = value
		}
	}
	return nil
}

var conninfoEscaper = strings.NewReplacer(`'`, `\'`, `\`, `\\`)

func (s settings) conninfo() string {
	var b strings.Builder
	for key, value := range s {
		fmt.Fprintf(&b, "%s='%s' ", key, conninfoEscaper.Replace(value))
	}
	return b.String()
}
