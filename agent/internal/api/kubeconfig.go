package api

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net/http"
	"net/netip"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
)

// KubeconfigRoute is the pattern of KubeconfigHandler and NoKubeconfig.
const KubeconfigRoute = "POST /kubeconfig"

// NoKubeconfig answers for an agent that has no TCP listener.
var NoKubeconfig http.Handler = handler(func(http.ResponseWriter, *http.Request) error {
	return failure(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable,
		"the agent listens only on its socket, which kubectl cannot use: set api-listen, such as to 127.0.0.1:6443, and restart it")
})

// KubeconfigUnavailable answers for an agent whose TCP listener could not be set up.
func KubeconfigUnavailable(why string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, why, http.StatusServiceUnavailable) }
}

// KubeconfigHandler answers with new credentials for the API at the address that server returns.
func (a *Authority) KubeconfigHandler(server func() netip.AddrPort) http.Handler {
	return handler(func(w http.ResponseWriter, _ *http.Request) error {
		config, err := a.kubeconfig(server())
		if err == nil {
			respond(w, http.StatusCreated, config)
		}
		return err
	})
}

func (a *Authority) kubeconfig(server netip.AddrPort) (*clientcmdv1.Config, error) {
	user, err := a.issue(&x509.Certificate{Subject: pkix.Name{CommonName: "admin"}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(user.PrivateKey)
	if err != nil {
		return nil, err
	}
	name := "minilet-" + a.nodeName // so that the files of several nodes can be merged
	return &clientcmdv1.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: name,
		Clusters: []clientcmdv1.NamedCluster{{Name: name, Cluster: clientcmdv1.Cluster{
			Server: (&url.URL{Scheme: "https", Host: server.String()}).String(), TLSServerName: serverName,
			CertificateAuthorityData: encodePEM("CERTIFICATE", a.certificate.Raw),
		}}},
		AuthInfos: []clientcmdv1.NamedAuthInfo{{Name: name, AuthInfo: clientcmdv1.AuthInfo{
			ClientCertificateData: encodePEM("CERTIFICATE", user.Certificate[0]), ClientKeyData: encodePEM("PRIVATE KEY", key),
		}}},
		Contexts: []clientcmdv1.NamedContext{{Name: name, Context: clientcmdv1.Context{Cluster: name, AuthInfo: name}}},
	}, nil
}
