"""Turns a backend's records into the parts of a receipt."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from agent_mail_adapter.backends.protocol import Mail, Profile, Reservation, ThreadSummary
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.models.wording import encodable

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed


def reservations(
    context: ServerContext, reservations: Iterable[Reservation], *, ended: bool = False
) -> list[typed.Reservation]:
    now = context.backend.now()

    def shown(reservation: Reservation) -> typed.Reservation:
        part: typed.Reservation = {
            "id": reservation.id,
            "path": encodable(reservation.path),
            "agent": reservation.agent,
            "exclusive": reservation.exclusive,
            "reason": reservation.reason,
            "expires_at": moment(reservation.expires),
            "ttl_seconds": 0 if ended else max(0, round(reservation.expires - now)),
        }
        if reservation.is_claim:
            part["claim"] = True
        return part

    return [shown(reservation) for reservation in reservations]


def conflict(
    context: ServerContext, path: str, reservation: Reservation, witness: str | None
) -> typed.Conflict:
    return {
        "path": encodable(path),
        "reservation": reservations(context, [reservation])[0],
        "witness": witness and encodable(witness),
    }


def message(mail: Mail) -> typed.Message:
    shown: typed.Message = {
        "id": mail.id,
        "thread": mail.thread,
        "sender": mail.sender,
        "subject": mail.subject,
        "body": mail.body,
        "importance": mail.importance,
        "ack_required": mail.ack_required,
        "created_at": moment(mail.created),
    }
    if mail.to:
        shown["to"] = mail.to
    if mail.cc:
        shown["cc"] = mail.cc
    if mail.attachments:
        shown["attachments"] = [
            {"name": file.name, "type": file.type, "size": file.size, "path": file.path}
            for file in mail.attachments
        ]
    return shown


def agents(profiles: Iterable[Profile]) -> list[typed.Agent]:
    return [
        {
            "name": profile.name,
            "program": profile.program,
            "model": profile.model,
            "task": profile.task,
            "last_active_at": moment(profile.active),
        }
        for profile in profiles
    ]


def thread_summary(summary: ThreadSummary) -> typed.ThreadSummary:
    return {
        "key_points": summary.key_points,
        "action_items": summary.action_items,
        "code_references": summary.code_references,
    }
