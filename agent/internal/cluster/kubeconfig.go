package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/minilet/minilet/agent/internal/durable"
)

// Credentials say where the node's identity comes from, and where it is kept.
type Credentials struct {
	Kubeconfig string
	// BootstrapKubeconfig, if set, is used to ask for a certificate while the node has no valid one.
	BootstrapKubeconfig string
	StateDir            string
}

func (c Credentials) certificateFile() string { return filepath.Join(folder(c.StateDir), "client.pem") }

// loadKubeconfig also reads the files that the kubeconfig names, so that later damage to them does no harm.
func loadKubeconfig(path, userAgent string) (*rest.Config, error) {
	file, err := clientcmd.LoadFromFile(path)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, unreadable.Err
	}
	switch {
	case err != nil: // which may quote a token
		return nil, errors.New("it is damaged, or no kubeconfig")
	case clientcmdapi.IsConfigEmpty(file):
		return nil, errors.New("it is empty")
	}
	if err := clientcmd.ResolveLocalPaths(file); err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) { // whose own advice is for kubectl
		return nil, errors.New("its current context names no server")
	} else if err != nil {
		return nil, err
	}
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	anonymous := len(config.CertData) == 0 && config.BearerToken+config.Username == "" && config.ExecProvider == nil
	switch {
	case config.CertFile != "" && len(config.CertData) == 0:
		return nil, fmt.Errorf("its certificate %s is empty", config.CertFile)
	case config.CAFile != "" && len(config.CAData) == 0:
		return nil, fmt.Errorf("its authority %s is empty", config.CAFile)
	case anonymous && rest.IsConfigTransportTLS(*config):
		return nil, errors.New("it has no credentials")
	}
	config.UserAgent = userAgent
	return config, nil
}

// saveKubeconfig lets the node do without the bootstrap file from now on. It replaces nothing that a person has written.
func (c Credentials) saveKubeconfig(server *rest.Config) error {
	if !absent(c.Kubeconfig) && !blank(c.Kubeconfig) && !c.wroteKubeconfig() {
		return nil
	}
	cluster := &clientcmdapi.Cluster{
		Server: server.Host, TLSServerName: server.ServerName, CertificateAuthorityData: server.CAData, InsecureSkipTLSVerify: server.Insecure,
	}
	if server.Proxy != nil {
		proxy, _ := server.Proxy(new(http.Request)) // a kubeconfig's is the same for all
		cluster.ProxyURL = proxy.String()
	}
	const name = "minilet"
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificate: c.certificateFile(), ClientKey: c.certificateFile()}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(c.Kubeconfig), 0o755)); err != nil {
		return err
	}
	return durable.Write(c.Kubeconfig, content)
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
	return durable.Remove(c.Kubeconfig)
}

func absent(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// blank says that a regular file is as a power cut may leave one: empty, or all zeros.
func blank(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	content, err := os.ReadFile(path)
	return err == nil && len(bytes.Trim(content, "\x00")) == 0
}
