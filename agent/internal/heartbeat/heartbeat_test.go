package heartbeat

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyWorkThatStandsStillIsAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Mutex
		expect := func(after time.Duration, hung bool, what string) {
			t.Helper()
			time.Sleep(after)
			if err := m.Check("test", Timeout); (err != nil) != hung {
				t.Errorf("%s: got %v", what, err)
			}
		}
		m.Beat()
		expect(time.Hour, false, "a beat at rest")
		m.Lock()
		for range 10 {
			expect(Timeout, false, "long work")
			m.Beat()
		}
		m.Await(func() { expect(time.Hour, false, "waiting for another loop") })
		expect(Timeout+time.Second, true, "standing still")
		m.Unlock()
		expect(time.Hour, false, "at rest again")
	})
}
