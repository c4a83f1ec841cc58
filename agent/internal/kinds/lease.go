package kinds

import (
	"math"

	coordinationv1 "k8s.io/api/coordination/v1"
)

func init() {
	type lease = *coordinationv1.Lease
	register(Kind{
		GroupVersionKind: coordinationv1.SchemeGroupVersion.WithKind("Lease"),
		Plural:           "leases",
		Namespaced:       true, History: shortHistory, Optional: true, NeedsVersion: true,
		CreatedByUpdate: true, SavedLazily: true, // a leader renews every few seconds
	}, rules[lease]{
		support: supportTable{"LeaseSpec": {
			honoured("holderIdentity leaseDurationSeconds acquireTime renewTime leaseTransitions"),
			warned("strategy preferredHolder", "nothing here coordinates elections"),
		}},
		validate: func(v *Validator, l lease) {
			within(v, specPath.Child("leaseDurationSeconds"), l.Spec.LeaseDurationSeconds, 1, math.MaxInt32)
			v.nonNegative(specPath.Child("leaseTransitions"), l.Spec.LeaseTransitions)
		},
		listing: listing[lease]{columns: []column[lease]{
			nameColumn[lease](),
			{"Holder", always, func(l lease) string { return valueOr(l.Spec.HolderIdentity, "") }},
			ageColumn[lease](),
		}},
	})
}
