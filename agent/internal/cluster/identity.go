package cluster

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Credentials say where the node's identity comes from, and where it is kept.
type Credentials struct {
	Kubeconfig string
	// BootstrapKubeconfig, if set, is used to ask for a certificate while the node has no valid one.
	BootstrapKubeconfig string
	StateDir            string
}

func (c Credentials) certificateFile() string { return filepath.Join(folder(c.StateDir), "client.pem") }

// identity keeps the link supplied with the node's credentials.
type identity struct {
	config Config
	link   *link
	joined chan struct{} // closed once the link has credentials

	current *x509.Certificate // nil for a kubeconfig with a token or a plugin, and before the first certificate
}

func openIdentity(config Config) (*identity, error) {
	id := &identity{config: config, joined: make(chan struct{})}
	own, err := id.load(config.Kubeconfig)
	if err != nil && config.BootstrapKubeconfig != "" && (absent(config.Kubeconfig) || config.wroteKubeconfig()) {
		bootstrap, err := id.load(config.BootstrapKubeconfig)
		if err != nil {
			return nil, fmt.Errorf("bootstrap-kubeconfig: %w", err)
		}
		id.link = newLink(bootstrap)
		return id, nil
	}
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w; give the node a valid one, or a --bootstrap-kubeconfig", err)
	}
	id.link = newLink(own)
	if id.current, err = id.preferRenewed(own); err == nil {
		err = id.link.use(own)
	}
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", config.Kubeconfig, err)
	}
	close(id.joined)
	return id, nil
}

func (id *identity) load(path string) (*rest.Config, error) {
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	config.UserAgent = id.config.UserAgent
	return config, rest.LoadTLSFiles(config)
}

// preferRenewed replaces a kubeconfig's certificate with a later one that was issued in its place, and returns the one to use.
func (id *identity) preferRenewed(config *rest.Config) (*x509.Certificate, error) {
	if len(config.CertData) == 0 {
		return nil, nil
	}
	given, err := tls.X509KeyPair(config.CertData, config.KeyData)
	if err != nil {
		return nil, err
	}
	pem, _ := os.ReadFile(id.config.certificateFile())
	kept, err := tls.X509KeyPair(pem, pem)
	if err != nil || !renews(kept.Leaf, given.Leaf) {
		return given.Leaf, nil
	}
	config.CertFile, config.KeyFile, config.CertData, config.KeyData = "", "", pem, pem
	return kept.Leaf, nil
}

func renews(later, earlier *x509.Certificate) bool {
	return later.Subject.CommonName == earlier.Subject.CommonName && later.NotBefore.After(earlier.NotBefore) &&
		bytes.Equal(later.RawIssuer, earlier.RawIssuer) && bytes.Equal(later.AuthorityKeyId, earlier.AuthorityKeyId)
}

// adopt keeps a new certificate with its key, and goes on under it.
func (id *identity) adopt(pem []byte) error {
	pair, err := tls.X509KeyPair(pem, pem)
	if err != nil {
		return fmt.Errorf("read the certificate that was issued: %w", err)
	}
	if err := writePrivate(id.config.certificateFile(), pem); err != nil {
		return err
	}
	config := rest.CopyConfig(id.link.server)
	config.CertData, config.KeyData = pem, pem
	if absent(id.config.Kubeconfig) {
		err = id.config.writeKubeconfig(config)
	}
	if err := errors.Join(err, id.link.use(config)); err != nil {
		return err
	}
	if id.current == nil {
		close(id.joined)
	}
	id.current = pair.Leaf
	return nil
}

// writeKubeconfig lets the node do without the bootstrap file from now on.
func (c Credentials) writeKubeconfig(server *rest.Config) error {
	const name = "minilet"
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {
			Server: server.Host, TLSServerName: server.ServerName, CertificateAuthorityData: server.CAData, InsecureSkipTLSVerify: server.Insecure,
		}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificate: c.certificateFile(), ClientKey: c.certificateFile()}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(c.Kubeconfig), 0o755)); err != nil {
		return err
	}
	return writePrivate(c.Kubeconfig, content)
}

func (c Credentials) wroteKubeconfig() bool {
	file, err := clientcmd.LoadFromFile(c.Kubeconfig)
	if err != nil {
		return false
	}
	var keys []string
	for _, user := range file.AuthInfos {
		keys = append(keys, user.ClientKey)
	}
	return slices.Equal(keys, []string{c.certificateFile()})
}

func (c Credentials) removeKubeconfig() error {
	if !c.wroteKubeconfig() {
		return nil
	}
	return os.Remove(c.Kubeconfig)
}

func absent(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func writePrivate(path string, content []byte) error {
	return renameio.WriteFile(path, content, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}
