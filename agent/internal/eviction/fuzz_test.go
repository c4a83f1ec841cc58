package eviction

import "testing"

// FuzzAmount checks that no threshold that is accepted can be negative, or overflow in a sum.
func FuzzAmount(f *testing.F) {
	for _, seed := range []string{"100Mi", "7.5%", "10% up to 2Gi", "NaN%", "-0%", "1e18", "8Ei", "0.0001m", "1e-999999999", "1e999999999"} {
		f.Add(seed, uint32(1<<30))
	}
	f.Fuzz(func(t *testing.T, text string, capacity uint32) {
		parsed, err := parseAmount(text)
		if level := parsed.of(int64(capacity)); err == nil && (level < 0 || level > maxQuantity) {
			t.Errorf("%q of %d is %d", text, capacity, level)
		}
	})
}
