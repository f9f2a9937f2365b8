package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/conversion"
)

// Beacon is the operator's resource, in the stored version, v1.
type Beacon struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Color  string       `json:"color,omitempty"`
	Status BeaconStatus `json:"status,omitzero"`
}

// BeaconStatus names the replica that last reconciled a Beacon.
type BeaconStatus struct {
	Keeper string `json:"keeper,omitempty"`
}

// BeaconList is what the operator's cache lists.
type BeaconList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Beacon `json:"items"`
}

// BeaconV2 has another name for Color.
type BeaconV2 struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Light  string       `json:"light,omitempty"`
	Status BeaconStatus `json:"status,omitzero"`
}

func addBeacons(scheme *runtime.Scheme) {
	v1 := schema.GroupVersion{Group: "tools.test", Version: "v1"}
	scheme.AddKnownTypes(v1, &Beacon{}, &BeaconList{})
	scheme.AddKnownTypeWithName(schema.GroupVersionKind{Group: v1.Group, Version: "v2", Kind: "Beacon"}, &BeaconV2{})
	metav1.AddToGroupVersion(scheme, v1)
}

func (*Beacon) Hub() {}

func (b *BeaconV2) ConvertTo(hub conversion.Hub) error {
	v1 := hub.(*Beacon)
	v1.ObjectMeta, v1.Color, v1.Status = b.ObjectMeta, b.Light, b.Status
	return nil
}

func (b *BeaconV2) ConvertFrom(hub conversion.Hub) error {
	v1 := hub.(*Beacon)
	b.ObjectMeta, b.Light, b.Status = v1.ObjectMeta, v1.Color, v1.Status
	return nil
}

func (b *Beacon) DeepCopyObject() runtime.Object {
	c := *b
	b.DeepCopyInto(&c.ObjectMeta)
	return &c
}

func (b *BeaconV2) DeepCopyObject() runtime.Object {
	c := *b
	b.DeepCopyInto(&c.ObjectMeta)
	return &c
}

func (l *BeaconList) DeepCopyObject() runtime.Object {
	c := &BeaconList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		c.Items = append(c.Items, *item.DeepCopyObject().(*Beacon))
	}
	return c
}
