package api

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/minilet/minilet/agent/internal/auth"
	"github.com/minilet/minilet/agent/internal/store"
)

func mustOpenAuthority(t *testing.T, stateDir string) *Authority {
	t.Helper()
	authority, err := openAuthority(stateDir, "box")
	must(t, err)
	return authority
}

// credentials is what a client makes of a kubeconfig.
func credentials(t *testing.T, issuer *Authority) *tls.Config {
	t.Helper()
	admin, err := issuer.adminIdentity()
	must(t, err)
	config := issuer.kubeconfig(netip.MustParseAddrPort("127.0.0.1:1"), admin)
	cluster, user := config.Clusters[0].Cluster, config.AuthInfos[0].AuthInfo
	pair, err := tls.X509KeyPair(user.ClientCertificateData, user.ClientKeyData)
	must(t, err)
	settings := &tls.Config{ServerName: cluster.TLSServerName, RootCAs: x509.NewCertPool()}
	settings.RootCAs.AppendCertsFromPEM(cluster.CertificateAuthorityData)
	settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	return settings
}

// serveGuarded returns a function that calls a server behind an authority.
func serveGuarded(t *testing.T, authority *Authority) func(*tls.Config) error {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	log := slog.New(slog.DiscardHandler)
	access := auth.New(auth.Config{Store: store.New(log, "box"), StateDir: t.TempDir(), Log: log})
	go func() { _ = Serve(t.Context(), authority.Secure(listener), access.Guard(http.NotFoundHandler())) }()
	return func(settings *tls.Config) error {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+listener.Addr().String(), nil)
		must(t, err)
		response, err := (&http.Transport{TLSClientConfig: settings, DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusNotFound {
			return errors.New(response.Status)
		}
		return nil
	}
}

func TestCredentialsOutliveTheAgentWhateverTheClockSays(t *testing.T) {
	stateDir := t.TempDir()
	settings := credentials(t, mustOpenAuthority(t, stateDir))
	call := serveGuarded(t, mustOpenAuthority(t, stateDir))
	for _, year := range []int{1970, 2026, 2106} {
		settings.Time = func() time.Time { return time.Date(year, time.January, 1, 0, 0, 1, 0, time.UTC) }
		for _, settings.ServerName = range []string{serverName, "localhost", "box", "127.0.0.1"} {
			if err := call(settings); err != nil {
				t.Errorf("as %s in %d: %v", settings.ServerName, year, err)
			}
		}
	}
}

// The fixture's keys are good for nothing else.
func TestAuthorityOfTheFirstReleaseStillLetsItsUsersIn(t *testing.T) {
	stateDir := t.TempDir()
	stored, err := os.ReadFile("testdata/api-authority-v1.json")
	must(t, errors.Join(err, os.WriteFile(filepath.Join(stateDir, authorityFile), stored, 0o600)))
	config, err := clientcmd.BuildConfigFromFlags("", "testdata/kubeconfig-v1.json")
	must(t, err)
	settings, err := rest.TLSConfigFor(config)
	must(t, err)
	must(t, serveGuarded(t, mustOpenAuthority(t, stateDir))(settings))
}

func TestPurgeLeavesNoKeyOfAWriteThatWasCutShort(t *testing.T) {
	stateDir := t.TempDir()
	mustOpenAuthority(t, stateDir)
	must(t, os.WriteFile(filepath.Join(stateDir, "."+authorityFile+"4711"), []byte("key"), 0o600))
	must(t, PurgeAuthority(stateDir))
	if left, err := os.ReadDir(stateDir); len(left) > 0 || err != nil {
		t.Errorf("left: %v (%v)", left, err)
	}
	must(t, PurgeAuthority(filepath.Join(stateDir, "absent")))
}

func TestOnlyTheAuthoritysOwnUsersGetIn(t *testing.T) {
	stateDir := t.TempDir()
	revoked := credentials(t, mustOpenAuthority(t, stateDir))
	must(t, PurgeAuthority(stateDir))
	authority := mustOpenAuthority(t, stateDir)
	call, owner := serveGuarded(t, authority), credentials(t, authority)
	must(t, call(owner))
	revoked.RootCAs = owner.RootCAs
	for who, settings := range map[string]*tls.Config{"no certificate": {RootCAs: owner.RootCAs}, "an earlier authority's": revoked} {
		if call(settings) == nil {
			t.Errorf("a caller with %s got in", who)
		}
	}
}

func TestAuthorityIsPrivateAndNeverSilentlyReplaced(t *testing.T) {
	stateDir := t.TempDir()
	mustOpenAuthority(t, stateDir)
	path := filepath.Join(stateDir, authorityFile)
	info, err := os.Stat(path)
	must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("the key's mode is %v", info.Mode())
	}
	must(t, os.Truncate(path, info.Size()/2))
	if _, err := openAuthority(stateDir, "box"); err == nil || !strings.Contains(err.Error(), "remove it") {
		t.Errorf("opening a damaged authority: %v", err)
	}
}
