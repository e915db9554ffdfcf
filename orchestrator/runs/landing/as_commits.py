"""The steps that --commit and --branch add to a landing: merge into a commit, run the hooks, commit."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.errors import Conflict, NotFound
from orchestrator.files.text import escaped, listed
from orchestrator.runs.landing.bases import base_of
from orchestrator.runs.landing.branches import WITHOUT_COMMITS, choose_destination
from orchestrator.runs.landing.commits import Commit, Draft, OnCommit, draft_commits, make_commits
from orchestrator.runs.landing.copies import Overlay
from orchestrator.runs.landing.hooks import Hooks
from orchestrator.runs.landing.in_files import Applied, Given, Landing
from orchestrator.runs.landing.index import staged_after
from orchestrator.runs.landing.landed import committed_versions
from orchestrator.runs.landing.merging import Change, Merged, Unmerged, merges
from orchestrator.runs.landing.messages import with_trailers
from orchestrator.runs.landing.patches import Files, moved
from orchestrator.runs.landing.pre_commit import PreCommit
from orchestrator.runs.landing.publishing import (
    NewCommits,
    publish_branch,
    publish_commits,
)
from orchestrator.runs.landing.repository import Repository
from orchestrator.runs.landing.swapping import require_links_inside

log = logging.getLogger(__name__)


class LandingAsCommits(Landing):
    """A landing on HEAD, where the files change too, or on a branch."""

    _repository: Repository

    def __init__(self, given: Given, repository: Repository) -> None:
        super().__init__(given, repository)
        options, checkout = given.options, repository.checkout
        if not (base := base_of(given.run, checkout) if options.from_base else None) and options.from_base:
            raise NotFound(
                f"the commit that run {given.run.id} started on is not known in {escaped(checkout.root)}",
                fix="Leave out --from-base.",
            )
        self._to = choose_destination(repository, self._head, options.branch, base)
        self._landed = {} if options.again else committed_versions(checkout, given.run, self._to.parent)
        self._has_branch = not (self._to.is_head or self._to.is_new)
        self._prefix = checkout.prefix

    def perform(self) -> Applied:
        repository, to, prefix = self._repository, self._to, self._prefix
        stored = OnCommit(repository, to.parent, self._changes)
        merged, on_disk = self._merge_into(stored), Change({}, {})
        in_git = Change(moved(merged.whole.before, prefix, ""), moved(merged.whole.after, prefix, ""))
        if to.is_head:
            absent = (path for path in repository.outside_sparse_checkout() if path.startswith(prefix))
            on_disk = self._merge_on_disk({path.removeprefix(prefix) for path in absent})
            staged_after(repository, merged.whole, stored.merger)  # so that a refusal comes before the checks
        require_links_inside(self._site.folder, in_git, repository.new_folder())
        checked = self._check(
            {*self._landed, *self._committed_by_hand()},
            lambda: Overlay.of_commit(repository, to.parent, merged.whole, prefix).moved(
                prefix, self._site.prefix
            ),
            to.parent,
        )
        applied = self._applied(in_git.paths, checked)
        if not (drafts := draft_commits(repository, self._run, merged, self._options.message)):
            if to.is_head:
                self._publish_files(on_disk)
            return applied
        if self._options.dry_run:
            commits = [row for draft in drafts for row in draft.as_rows(None)]
        else:
            commits = self._commit(drafts, stored, merged.whole, on_disk)
        return replace(applied, branch=to.branch or "HEAD", is_new_branch=to.is_new, commits=commits)

    def _merge_into(self, stored: OnCommit) -> Merged:
        """Merging into a commit leaves out the uncommitted edits that were in a task's copy."""
        try:
            return stored.merge()
        except Unmerged as conflict:
            is_on_head = self._to.parent == self._head.commit
            if not (is_on_head and merges(self._found.originals, self._changes, self._merger)):
                raise self._explained(
                    conflict, self._clash(stored.files, stored.changes, stored.merger)
                ) from None
            raise Conflict(
                f"the patch of task '{conflict.task}' cannot be separated from your uncommitted work",
                f"It builds on what HEAD lacks in: {listed(conflict.paths)}",
                f"Commit that first. {WITHOUT_COMMITS}",
            ) from None

    def _committed_by_hand(self) -> Iterator[str]:
        """Yield the applied tasks whose changes the parent commit has, with or without a trailer."""
        tree, inside, outside = self._repository.tree(self._to.parent), self._site.prefix, self._prefix

        def read(paths: set[str]) -> Files:
            files = self._repository.read(tree, (outside + path.removeprefix(inside) for path in paths))
            return moved(files, outside, inside)

        for name, version in self._in_folder.items() if self._options.check else ():
            if not self._given.patches.is_absent(name, version, read):
                yield name

    def _commit(
        self, drafts: Sequence[Draft], stored: OnCommit, whole: Change, on_disk: Change
    ) -> list[Commit]:
        """Run the hooks in git's order, make the commits, and publish them."""
        repository, to, options = self._repository, self._to, self._options
        hooks = Hooks(repository, to)
        if not options.no_verify:
            hook = PreCommit(self._given.store, repository, to, drafts)
            hook.run_on_host() if options.hooks_on_host else hook.run_in(self._given.containers)
        drafts = [self._with_settled_message(draft, hooks) for draft in drafts]
        commits = make_commits(repository, to.parent, drafts)
        has_post_commit = bool(hooks.commands("post-commit"))
        if to.is_head:
            new = NewCommits(self._head, stored, whole, commits[-1], drafts[-1].message.partition("\n")[0])
            publish_commits(self._new_files(on_disk), repository, new)
        else:
            self._require_not_cancelled()
            publish_branch(repository, to, commits[-1])
        if has_post_commit and not (to.is_head and options.hooks_on_host):
            log.info(
                "Your post-commit hook was not run, since it could run the patches' code on this machine."
            )
        elif has_post_commit and (output := hooks.run("post-commit")):
            log.warning("your post-commit hook failed: %s", output)
        return [row for draft, commit in zip(drafts, commits, strict=True) for row in draft.as_rows(commit)]

    def _with_settled_message(self, draft: Draft, hooks: Hooks) -> Draft:
        edit, verify = self._options.edit, not self._options.no_verify
        text = hooks.settle_message(draft.message, draft.subject, edit=edit, verify=verify)
        return replace(draft, message=with_trailers(self._repository, text, self._run, draft.of))
