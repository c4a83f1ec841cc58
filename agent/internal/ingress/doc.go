// Package ingress tells the traffic process what the Ingresses ask for, keeps ports 80 and 443 for it while nothing else
// wants them, and reports back in each Ingress' status and events.
//
// The proxy finds a Service's endpoints by itself, so pods that come and go are no work here.
package ingress
