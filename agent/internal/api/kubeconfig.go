package api

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strconv"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/minilet/minilet/agent/internal/auth"
)

// KubeconfigRoute is the pattern of kubeconfigHandler.
const KubeconfigRoute = "POST /kubeconfig"

// kubeconfigHandler answers with new credentials for the API at the address that server returns: the administrator's or,
// given the parameters namespace, serviceAccount and expirationSeconds, an account's.
func (a *Authority) kubeconfigHandler(access *auth.Access, server func() netip.AddrPort) http.Handler {
	return handler(func(w http.ResponseWriter, r *http.Request) (err error) {
		// A role with every path must not be a way to a certificate, which no binding limits and no deletion ends.
		if !auth.IsAdmin(r.Context()) {
			return failure(http.StatusForbidden, metav1.StatusReasonForbidden, "only the administrator gets a kubeconfig; an account's token comes from serviceaccounts/token")
		}
		var user identity
		if query := r.URL.Query(); len(query) > 0 {
			user, err = accountIdentity(access, query)
		} else {
			user, err = a.adminIdentity()
		}
		if err == nil {
			respond(w, http.StatusCreated, a.kubeconfig(server(), user))
		}
		return err
	})
}

// identity is the user of a kubeconfig. The administrator has no namespace and no name.
type identity struct {
	namespace, name string
	credentials     clientcmdv1.AuthInfo
}

func (a *Authority) adminIdentity() (identity, error) {
	user, err := a.issue(&x509.Certificate{Subject: pkix.Name{CommonName: "admin"}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if err != nil {
		return identity{}, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(user.PrivateKey)
	return identity{credentials: clientcmdv1.AuthInfo{
		ClientCertificateData: encodePEM("CERTIFICATE", user.Certificate[0]), ClientKeyData: encodePEM("PRIVATE KEY", key),
	}}, err
}

func accountIdentity(access *auth.Access, query url.Values) (identity, error) {
	seconds, err := strconv.ParseInt(query.Get("expirationSeconds"), 10, 64)
	if err != nil {
		return identity{}, badRequest("an account's kubeconfig needs namespace, serviceAccount and a number as expirationSeconds")
	}
	namespace, name := query.Get("namespace"), query.Get("serviceAccount")
	request := authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: &seconds}}
	err = access.RequestToken(namespace, name, &request, false)
	return identity{namespace, name, clientcmdv1.AuthInfo{Token: request.Status.Token}}, err
}

func (a *Authority) kubeconfig(server netip.AddrPort, user identity) *clientcmdv1.Config {
	cluster := "minilet-" + a.nodeName // so that the files of several nodes and accounts can be merged
	name := path.Join(cluster, user.namespace, user.name)
	return &clientcmdv1.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: name,
		Clusters: []clientcmdv1.NamedCluster{{Name: cluster, Cluster: clientcmdv1.Cluster{
			Server: (&url.URL{Scheme: "https", Host: server.String()}).String(), TLSServerName: serverName,
			CertificateAuthorityData: a.Certificate(),
		}}},
		AuthInfos: []clientcmdv1.NamedAuthInfo{{Name: name, AuthInfo: user.credentials}},
		Contexts:  []clientcmdv1.NamedContext{{Name: name, Context: clientcmdv1.Context{Cluster: cluster, AuthInfo: name, Namespace: user.namespace}}},
	}
}
