package test

import "testing"

func TestTheHolderOfALockAtAnotherProxyIsNoSessionOfThisOne(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "")
		c.serve().connect().expect("1", "SELECT GET_LOCK('job', 0)")
		c.serve().connect().expect("1 NULL", "SELECT IS_USED_LOCK('job') > 0xFFFFFFFF + 0, IS_USED_LOCK('other')")
	})
}
