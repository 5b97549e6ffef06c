"""Which client has which answer open. A client is one browser tab, and holds at most one lease."""

import time

import sqlalchemy as sql
from sqlalchemy.orm import Session

from proxlab.gradebook.tables import LEASES, upsert_row

LEASE_SECONDS = 150  # a browser runs the timers of a background tab only once a minute


def delete_expired_leases(session: Session) -> None:
    session.execute(sql.delete(LEASES).where(LEASES.c.until < time.time()))


def renew_lease(session: Session, client_id: str) -> None:
    session.execute(sql.update(LEASES).filter_by(seat=client_id).values(until=time.time() + LEASE_SECONDS))


def set_lease(session: Session, client_id: str, marker: str, cell_key: str, answer_key: str | None) -> None:
    """Replace the lease of `client_id` with one on `answer_key`, or release it if that is None."""
    upsert_row(session, LEASES, {"seat": client_id}, {"marker": marker, "cell": cell_key, "answer": answer_key})
    renew_lease(session, client_id)


def get_lease_holders(session: Session, cell_key: str, excluded_client_id: str) -> dict[str, str]:
    """Return the marker of each leased answer to `cell_key`, by answer key, except for `excluded_client_id`."""
    query = sql.select(*LEASES.c["answer", "marker"]).filter_by(cell=cell_key)
    rows = session.execute(query.where(LEASES.c.seat != excluded_client_id))
    return {answer_key: marker for answer_key, marker in rows if answer_key}
