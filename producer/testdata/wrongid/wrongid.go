// Package wrongid must fail to compile, on its last call alone.
package wrongid

import (
	"context"

	"github.com/keyweir/keyweir/producer"
)

type (
	UploadID string
	UserID   string
)

func remove(ctx context.Context, uploads *producer.Sender[UploadID, string]) {
	_ = uploads.Delete(ctx, UploadID("u-1"))
	_ = uploads.Delete(ctx, UserID("u-1"))
}
