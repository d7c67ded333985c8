package client

import "cmp"

// Replaces reports whether t is known to be another topic than the one seen
// before under its name. A zero ID is unknown, and so proves nothing.
func (t Topic) Replaces(before Topic) bool {
	return t.ID != before.ID && t.ID != [16]byte{} && before.ID != [16]byte{}
}

// Or returns t, with the IDs that it lacks taken from other.
func (t Topic) Or(other Topic) Topic {
	t.ID, t.ClusterID = cmp.Or(t.ID, other.ID), cmp.Or(t.ClusterID, other.ClusterID)
	return t
}
