#pragma once

#include "CoreMinimal.h"
#include "ILiveLinkSource.h"
#include "Misc/QualifiedFrameTime.h"
#include "SigncastConversions.h"

class IWebSocket;
class UAnimSequence;
class USigncastCharacter;

/**
 * Provides two Live Link subjects: NAME, with bones and face curves, and NAME_Face, with only the curves. Game
 * thread only.
 */
class FSigncastSource : public ILiveLinkSource
{
public:
	/** If Options.token is empty, the SIGNCAST_TOKEN environment variable is used. */
	FSigncastSource(const FString& InUrl, signcast::ReceiverOptions Options, FName InSubject, const USigncastCharacter& Character);
	virtual ~FSigncastSource() override;

	signcast::Client Client;
	TFunction<void(const signcast::ClientEvent&)> OnEvent;

	/** Samples Animation at Client::clip_fps. Bones that its skeleton lacks stay in the reference pose. */
	std::vector<signcast::ClipFrame> SampleAnimation(const UAnimSequence& Animation) const;

	virtual void ReceiveClient(ILiveLinkClient* InLiveLink, FGuid InGuid) override;
	virtual void InitializeSettings(ULiveLinkSourceSettings* Settings) override;
	virtual bool IsSourceStillValid() const override { return LiveLink != nullptr; }
	virtual bool RequestSourceShutdown() override;
	virtual FText GetSourceType() const override { return INVTEXT("Signcast"); }
	virtual FText GetSourceMachineName() const override { return FText::FromString(Url); }
	virtual FText GetSourceStatus() const override;

private:
	void UpdateClient();
	void OpenSocket();
	void CloseSocket();
	void PushStaticData();
	void PushFrameData();

	const FString Url;
	const FName Subject, FaceSubject;
	const TArray<FName> BoneNames;
	const TArray<int32> BoneParents;
	const TArray<FTransform> ReferencePose;
	TSharedPtr<IWebSocket> Socket;
	ILiveLinkClient* LiveLink = nullptr;
	FGuid Guid;
	FString LastError;
	signcast::Frame Pose;
	std::optional<signcast::Timecode> Timecode;
	std::optional<std::vector<std::string>> PushedFaceNames;
};
