package pg_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/internal/pg"
)

type certificate struct {
	cert *x509.Certificate
	key  *rsa.PrivateKey
}

// issue makes a certificate, or an authority if issuer is nil.
func issue(t *testing.T, issuer *certificate, name string, addresses ...net.IP) *certificate {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	c := &certificate{key: key, cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: addresses,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: issuer == nil, BasicConstraintsValid: true,
	}}
	if issuer == nil {
		issuer = c
	}
	der, err := x509.CreateCertificate(rand.Reader, c.cert, issuer.cert, key.Public(), issuer.key)
	require.NoError(t, err)
	c.cert, err = x509.ParseCertificate(der)
	require.NoError(t, err)
	return c
}

func (c *certificate) certPEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.cert.Raw}))
}

func (c *certificate) keyPEM(t *testing.T, passphrase string) string {
	t.Helper()
	block := &pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(c.key)}
	if passphrase != "" {
		var err error
		//nolint:staticcheck // the only kind of encrypted key that pgx reads
		block, err = x509.EncryptPEMBlock(rand.Reader, block.Type, block.Bytes, []byte(passphrase), x509.PEMCipherAES256)
		require.NoError(t, err)
	}
	return string(pem.EncodeToMemory(block))
}

// startTLSServer returns the port of a server that admits only TLS: the role
// by_password with SCRAM, and by_certificate with a certificate from ca.
func startTLSServer(t *testing.T, ca *certificate) int {
	t.Helper()
	ctx := t.Context()
	install, err := cluster.Find(ctx, 18)
	require.NoError(t, err)
	c, err := cluster.Launch(ctx, install, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Remove()) })
	require.NoError(t, pg.Exec(ctx, connect(t, pg.Source, c.URL("postgres")),
		"CREATE ROLE by_password LOGIN REPLICATION PASSWORD 'hunter2'; CREATE ROLE by_certificate LOGIN REPLICATION"))
	require.NoError(t, c.Stop(ctx))

	server := issue(t, ca, "server", net.IPv4(127, 0, 0, 1))
	for name, text := range map[string]string{
		"server.crt": server.certPEM(), "server.key": server.keyPEM(t, ""), "ca.crt": ca.certPEM(),
		"tls_hba.conf":    "hostssl all by_password all scram-sha-256\nhostssl all by_certificate all cert\n",
		"postgresql.conf": cluster.Conf(map[string]string{"ssl": "on", "ssl_ca_file": "ca.crt", "hba_file": c.DataDir() + "/tls_hba.conf"}),
	} {
		require.NoError(t, c.Append(ctx, name, text))
	}
	require.NoError(t, c.Start(ctx))
	return c.Port()
}

func TestTLS(t *testing.T) {
	ca, otherCA := issue(t, nil, "authority"), issue(t, nil, "other authority")
	client := issue(t, ca, "by_certificate")
	base := fmt.Sprintf("postgres://127.0.0.1:%d/postgres?sslmode=verify-full&sslrootcert=%s", startTLSServer(t, ca), writeFile(t, ca.certPEM()))
	password := base + "&user=by_password&password=hunter2"
	certified := base + "&user=by_certificate&sslcert=" + writeFile(t, client.certPEM())
	dump := func(conninfo string) ([]byte, error) {
		return hosts(t, pg.Source, conninfo)[0].Command(t.Context(), program(t, "pg_dump"), "--schema-only", "--no-password").CombinedOutput()
	}

	for name, conninfo := range map[string]string{
		"SCRAM":              password + "&channel_binding=require",
		"client certificate": certified + "&sslkey=" + writeFile(t, client.keyPEM(t, "")),
		"encrypted key":      certified + "&sslpassword=hunter2&sslkey=" + writeFile(t, client.keyPEM(t, "hunter2")),
	} {
		t.Run(name, func(t *testing.T) {
			connect(t, pg.Source, conninfo)
			conn, err := hosts(t, pg.Source, conninfo)[0].ConnectReplication(t.Context(), "test", nil, nil)
			require.NoError(t, err)
			require.NoError(t, conn.Close(t.Context()))
			out, err := dump(conninfo)
			require.NoError(t, err, "%s", out)
		})
	}

	untrusted := password + "&sslrootcert=" + writeFile(t, otherCA.certPEM())
	for name, conninfo := range map[string]string{
		"another authority":            untrusted,
		"another authority, verify-ca": untrusted + "&sslmode=verify-ca",
		"the system's authorities":     password + "&sslrootcert=",
		"another name":                 password + "&host=localhost",
	} {
		t.Run(name, func(t *testing.T) {
			requireRefused(t, pg.CodeTLSFailed, conninfo)
			out, err := dump(conninfo)
			require.Error(t, err)
			require.Contains(t, string(out), "certificate")
		})
	}

	t.Run("pg_hba.conf", func(t *testing.T) {
		requireRefused(t, pg.CodeLoginFailed, password+"&sslmode=disable")
		requireRefused(t, pg.CodeLoginFailed, base+"&user=by_certificate")
	})
}
