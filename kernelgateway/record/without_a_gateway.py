"""What commands ask of a data folder itself, whether or not gateways run on it. All blocks."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kernelgateway.errors import Conflict, NotFound, Unavailable
from kernelgateway.files import data_folder
from kernelgateway.record import accounts, changes, listing
from kernelgateway.record.answers import Grouping, UsageRow
from kernelgateway.record.deletion import Deleter
from kernelgateway.record.folder import inventory, sqlite
from kernelgateway.record.folder.visited_store import visit
from kernelgateway.reply_models import ConversationInfo


def usage(data_dir: Path, by: Sequence[Grouping], **filters: Any) -> list[UsageRow]:
    """Takes the filters of `accounts.report`. It changes nothing in the folder."""
    rows = []
    for folder in data_folder.with_embedded(data_dir):
        try:
            with inventory.reading(folder) as database:
                if sqlite.version(database) == 1:
                    message = f"{folder} is from an earlier release. Start a gateway on it once."
                    raise Conflict("older_data_folder", message)
                if sqlite.version(database):
                    rows += accounts.report(database, by, **filters)
        except sqlite3.Error as error:
            raise Unavailable("record_unreadable", f"Cannot read the record: {error}.") from error
    return accounts.summed(rows, by)


def purge(
    data_dir: Path, *, conversation: str | None, tenant: str, user: str | None, dry_run: bool
) -> Iterator[ConversationInfo]:
    """Purge one conversation of any tenant, or else the user's with their forks. Gives each."""
    folders = data_folder.with_embedded(data_dir)
    key, never = data_dir / "signing-key.pem", threading.Event()
    stores = [store for folder in folders if (store := visit(folder, key, never))]
    if conversation is not None:
        ids = {conversation}
    else:
        assert user is not None
        ids, _ = listing.of_a_user(stores, tenant, user, None)
    found = [(info, s) for s in stores for id in ids if (info := s.ask(listing.conversation, id))]
    if conversation is not None and not found:
        raise NotFound("conversation_not_found", f"{data_dir} has no such conversation.")
    # Forks before their parents, so that a purge which is cut short finds them again.
    for info, store in sorted(found, key=lambda pair: pair[0].created, reverse=True):
        if not dry_run:
            store.write(changes.log_read, info.id, "embedded", "purge")
            Deleter(store).purge(info.id)
        yield info
