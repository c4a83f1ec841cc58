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
