package kinds

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The Service in the default namespace by which pods reach the API, and the ConfigMap in each by which they trust it.
const (
	APIServiceName  = "kubernetes"
	APIServicePort  = 443
	RootCAConfigMap = "kube-root-ca.crt"
)

// APIService is that Service, with no address yet.
func APIService() *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: APIServiceName, Labels: map[string]string{"component": "apiserver", "provider": "kubernetes"},
		},
		Spec: v1.ServiceSpec{Ports: []v1.ServicePort{{Name: "https", Port: APIServicePort}}},
	}
	defaultService(&service.Spec)
	return service
}

// The Service in kube-system by which pods reach the name server.
const (
	DNSServiceName = "kube-dns"
	DNSServicePort = 53
)

// DNSService is that Service, with no address yet.
func DNSService() *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: DNSServiceName, Labels: map[string]string{"k8s-app": DNSServiceName}},
		Spec: v1.ServiceSpec{Ports: []v1.ServicePort{
			{Name: "dns", Port: DNSServicePort, Protocol: v1.ProtocolUDP},
			{Name: "dns-tcp", Port: DNSServicePort, Protocol: v1.ProtocolTCP},
		}},
	}
	defaultService(&service.Spec)
	return service
}

// IsBuiltinService says whether minilet supplies a Service of this name.
func IsBuiltinService(namespace, name string) bool {
	return namespace == metav1.NamespaceDefault && name == APIServiceName || namespace == metav1.NamespaceSystem && name == DNSServiceName
}
