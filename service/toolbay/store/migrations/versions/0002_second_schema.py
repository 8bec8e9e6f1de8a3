"""The second schema."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("open_calls", sa.Text(), server_default="", nullable=False))
    op.create_index("sessions_by_tenant", "sessions", ["tenant"])
    op.add_column(
        "sessions", sa.Column("is_unchanged", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_table(
        "deleted_snapshots", sa.Column("key", sa.String(64), nullable=False), sa.PrimaryKeyConstraint("key")
    )
    op.add_column(
        "snapshots", sa.Column("keep_history", sa.Boolean(), nullable=False, server_default=sa.true())
    )
    op.add_column("snapshots", sa.Column("policy", sa.JSON()))
